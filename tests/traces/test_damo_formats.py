import gzip
import json
import zlib
from itertools import accumulate, pairwise

import pytest

from damond.traces import damo_json, stream
from damond_policy.errors import InputError
from testkit.traces import as_json, as_legacy, as_text, synthetic

MADE = list(synthetic(6, 8, adaptive=True))
JSON, LEGACY, TEXT = (b"".join(write(MADE)) for write in (as_json, as_legacy, as_text))


def snapshot(end_time, *regions, **more):
    rows = [{"start": a, "end": b, "nr_accesses": count, "age": None} for a, b, count in regions]
    return {"end_time": end_time, **more, "regions": rows}


def record(*snapshots, **more):
    return {**more, "snapshots": snapshots}


def dumps(*records):
    return json.dumps(records).encode()


@pytest.mark.parametrize(
    ("data", "name"),
    [
        (JSON, "damo JSON"),
        (zlib.compress(JSON), "damo JSON"),
        (gzip.compress(zlib.compress(JSON)), "damo JSON"),
        (json.dumps(json.loads(JSON), sort_keys=True).encode("utf-16"), "damo JSON"),
        (b"$ cat damon.json\n" + JSON, "damo JSON"),
        (LEGACY, "damo binary"),
    ],
    ids=range(6),
)
@pytest.mark.parametrize("chunk_bytes", [48, 1 << 20])
def test_every_format_gives_the_same_snapshots(read, monkeypatch, data, name, chunk_bytes):
    expected = read(TEXT)
    monkeypatch.setattr(stream, "CHUNK_BYTES", chunk_bytes)
    got = read(data)
    assert (got.trace.format, got.rows, got.said) == (name, expected.rows, "")
    assert [s.time_s for s in got.items] == pytest.approx([s.time_s for s in expected.items])


def test_numbers_may_have_commas_and_units(read):
    regions = ("4,096", "2.000 MiB", {"samples": "1,000"}), (1 << 21, "3 GiB", 2)
    got = read(dumps(record(snapshot("1 m 3 s 250 ms", *regions, start_time="62,250,000,000"))))
    assert got.rows == [[(0, 4096, 2 << 20, 1000), (0, 2 << 20, 3 << 30, 2)]]
    assert (got.items[0].time_s, got.items[0].span_s) == pytest.approx((63.25, 1))


def test_percentages_become_samples_and_lose_no_access(read):
    regions = (0, 4096, {"percent": "50 %"}), (4096, 8192, {"samples": None, "percent": 0.1})
    intervals = {"sample_us": "100 ms", "aggr_us": "1,000,000"}
    got = read(dumps(record(snapshot(1, *regions), intervals=intervals)))
    assert got.items[0].accesses.tolist() == [5, 1]


def test_snapshots_that_are_converted_together_keep_their_own_units_and_faults(read):
    good, share = snapshot(1, (0, 4096, 3)), snapshot(2, (0, 4096, {"percent": 50}))
    assert [s.accesses.item() for s in read(dumps(record(good, share))).items] == [3, 10]
    with pytest.raises(InputError, match=r"snapshot 2 .*'lots'"):
        read(dumps(record(good, snapshot(2, (0, "lots", 1)), good)))


def test_records_of_one_kdamond_are_joined_by_time(read):
    snapshots = [snapshot(time * 10**9, (0, 4096, 1)) for time in (1, 2)]
    keys = (0, 0), (0, 1), (1, 0)
    got = read(
        dumps(*(record(*snapshots, kdamond_idx=k, context_idx="0", target_id=t) for k, t in keys))
    )
    assert [(each.source, each.space.tolist()) for each in got.items] == [
        *2 * [("kdamond.0", [0, 1])],
        *2 * [("kdamond.1", [0])],
    ]


def test_empty_and_padding_snapshots_are_skipped_and_mixed_up_ones_remarked_on(read):
    unsorted, mixed = [(4096, 8192, 1), (0, 4096, 2)], [(0, 8192, 1), (0, 4096, 2)]
    snapshots = snapshot(1), snapshot(2, *unsorted), snapshot(3, *mixed), snapshot(4, (0, 0, -1))
    got = read(dumps(record(*snapshots, target_id=0)))
    assert got.rows == [[(0, 0, 4096, 2), (0, 4096, 8192, 1)]]
    assert "Snapshot 3 has overlapping regions" in got.said


@pytest.mark.parametrize("data", [JSON, zlib.compress(JSON), LEGACY], ids=range(3))
def test_a_cut_anywhere_keeps_the_snapshots_before_it(read, data):
    whole = read(data).rows
    for size in range(len(data) * 2 // 3, len(data) - 8, len(data) // 97):
        got = read(data[:size])
        assert got.rows == whole[: len(got.rows)]
        assert len(got.rows) >= 2
        assert "cut off" in got.said or (data == LEGACY and size % 192 == 20)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (dumps(record(snapshot(1, (0, "lots", 1)))), "snapshot 1 .*'lots' is not an address"),
        (dumps(record(snapshot(1, (9, 3, 1)))), "Snapshot 1 has an impossible address"),
        (dumps(record(snapshot(1, (0, 10**30, 1)))), "snapshot 1 "),
        (dumps(record(snapshot("soon", (0, 9, 1)))), "snapshot 1: 'soon' is not a time"),
        (JSON.replace(b'"end_time": "102', b'"end_time"  "102'), "after snapshot 2"),
        (dumps({"pid": "162", "contexts": []}), "not a damo record"),
        (b'[{"a":' + b"[" * 100_000, "not a damo record: it nests more than 64 levels"),
        (zlib.compress(JSON)[:-3] + b"bad", "compressed data is damaged"),
        (LEGACY[:16] + b"\3" + LEGACY[17:], "version 3"),
        (LEGACY[:212] + b"\xff" * 8 + LEGACY[220:], "byte 212"),
        (LEGACY[:20] + bytes(2000), "byte 20: time doesn't advance"),
        (b"[{" + b'"regions":0,' * 400_000, "too few regions"),
    ],
    ids=range(12),
)
def test_damage_names_the_file_and_place(read, data, message):
    with pytest.raises(InputError, match=f"/trace: .*{message}"):
        read(data)


def test_a_compressed_bomb_is_refused(read, monkeypatch):
    monkeypatch.setattr(damo_json, "MAX_SNAPSHOT_BYTES", 1 << 20)
    with pytest.raises(InputError, match="more than 1 MiB"):
        read(zlib.compress(b'[{"regions": [' + b" " * (8 << 20), 1))


def test_each_process_in_a_list_without_targets_keeps_its_address_space(read):
    first, second = [(8192, 12288, 1)], [(0, 4096, 2), (8192, 12288, 3)]
    got = read(dumps(record(snapshot(1e9, *first), snapshot(2e9, *first, *second), target_id=None)))
    assert got.rows == [
        [(0, 8192, 12288, 1)],
        [(0, 8192, 12288, 1), (1, 0, 4096, 2), (1, 8192, 12288, 3)],
    ]


TUNED = {"aggrs": "3", "max_sample_us": "8 s"}


@pytest.mark.parametrize(
    ("aggr_us", "goal", "waits_s", "covered_s"),
    [
        ("100 ms", TUNED, [5, 10, 20, 40, 80, 160], [5, 10, 20, 40, 80, 160]),
        ("100 ms", TUNED, [1, 1, 100, 1], [1, 1, 1, 1]),
        ("100 ms", TUNED, [150, 150, 290], [150, 150, 150]),
        ("100 ms", TUNED | {"aggrs": "0"}, [70, 70], [1, 1]),
        ("100 ms", TUNED | {"max_sample_us": "long"}, [70, 70], [1, 1]),
        ("1 m", None, [61, 62, 600], [61, 62, 61]),
    ],
)
def test_a_wait_is_no_gap_if_damon_s_intervals_explain_it(read, aggr_us, goal, waits_s, covered_s):
    snapshots = [
        snapshot(end, (0, 4096, 1), start_time=start)
        for start, end in pairwise(accumulate((10**9 * each for each in waits_s), initial=0))
    ]
    intervals = {"sample_us": "5 ms", "aggr_us": aggr_us, "intervals_goal": goal}
    ticks = read(dumps(record(*snapshots, intervals=intervals)), ticks=True).items
    assert [tick.observation.covered_s for tick in ticks] == pytest.approx(covered_s)
