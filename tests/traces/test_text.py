import gzip

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from damond.traces import text
from damond.traces.text import TextParser
from damond_policy.errors import InputError
from testkit.traces import as_text, synthetic

TEXT = b"".join(as_text(synthetic(4, 5, adaptive=True)))
LINES = TEXT.splitlines(keepends=True)


def row(time_s, start, count=1, *, pid=7, target=0, of=1):
    return (
        f"       kdamond.0-{pid:<7} [000] ..... {time_s:12.6f}: damon_aggregated: "
        f"target_id={target} nr_regions={of} {start}-{start + 4096}: {count} 0\n"
    ).encode()


@pytest.mark.parametrize(
    "head",
    [
        "       kdamond.0-154     [000] .N...    12.500000: damon_aggregated: ",
        "       kdamond.0-154     (    154) [000] .....    12.500000: damon_aggregated: ",
        "           <...>-154     [000] d..2.    12.500000: damon_aggregated: ",
        "kdamond.-154       0..... 12500000us+: damon_aggregated: ",
        "an_instance:        kdamond.0-154   [000]    12.500000: damon_aggregated:     ",
        "       kdamond.0   154 [000]    12.500000:   damon:damon_aggregated: ",
        "kdamond.0 154/154 12.500000000:          1 damon:damon_aggregated: ",
    ],
)
@pytest.mark.parametrize("age", ["", " 9"])
def test_each_tool_s_line_gives_the_same_snapshot(read, head, age):
    got = read(f"{head}target_id=18446623435582458880 nr_regions=1 4096-8192: 3{age}\n".encode())
    assert got.rows == [[(0, 4096, 8192, 3)]]
    assert (got.items[0].source, got.items[0].time_s) == ("kdamond 154", 12.5)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.integers(0, 2**62 - 4096), st.integers(0, 2**32 - 1))
def test_numbers_of_any_length_are_exact(read, start, count):
    assert read(row(1, start, count)).rows == [[(0, start, start + 4096, count)]]


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.integers(20, 700))
def test_where_the_text_is_split_makes_no_difference(read, size):
    parser = TextParser()
    got = [s for at in range(0, len(TEXT), size) for s in parser.feed(TEXT[at : at + size])]
    assert [s.end.tolist() for s in got + parser.finish()] == [
        s.end.tolist() for s in read(TEXT).items
    ]


@pytest.mark.parametrize(
    "saved",
    [
        TEXT.replace(b"\n", b"\r\n"),
        TEXT.replace(b"\n", b"\r"),
        TEXT.replace(b"\n", b" \n\n"),
        TEXT.replace(b" ", b"\t"),
        TEXT.rstrip(),
        TEXT.decode().encode("utf-8-sig"),
        TEXT.decode().encode("utf-16"),
        b"[root@db ~]# perf script | grep damon_aggregated\n# damon_aggregated: on\n" + TEXT,
        TEXT.replace(b"\n", b"\n sh 9 [001] 100.0: sched:sched_wakeup: comm=caf\xe9 pid=3\n"),
        gzip.compress(TEXT[:1000]) + gzip.compress(TEXT[1000:]) + bytes(9),
    ],
    ids=range(10),
)
def test_a_file_as_people_save_it_reads_like_the_clean_one(read, saved):
    got = read(saved)
    assert (got.rows, got.said) == (read(TEXT).rows, "")


def test_kdamonds_that_write_at_once_are_sources_and_targets_are_spaces(read):
    lines = []
    for time_s in (1, 2):
        lines += [row(time_s, 0, of=2), row(time_s, 0, 5, pid=77, of=2), row(time_s, 4096, of=2)]
        lines += [row(time_s, 0, 2, target=1), row(time_s, 8192, 6, pid=77, of=2)]
    got = read(lines)
    by_source = [(each.source, rows) for each, rows in zip(got.items, got.rows, strict=True)]
    assert by_source == 2 * [
        ("kdamond 7", [(0, 0, 4096, 1), (0, 4096, 8192, 1), (1, 0, 4096, 2)]),
        ("kdamond 77", [(0, 0, 4096, 5), (0, 8192, 12288, 6)]),
    ]


def test_a_trace_that_begins_between_two_targets_keeps_aggregations_apart(read):
    got = read([row(1, 0, target=1), row(1.02, 0), row(1.02, 0, target=1)])
    assert [each.space.tolist() for each in got.items] == [[1], [0, 1]]


def test_targets_listed_one_after_the_other_become_sources(read):
    got = read([row(time_s, 0, target=target) for target in (0, 1) for time_s in (1, 2, 3)])
    assert sorted(each.source for each in got.items) == 3 * ["kdamond 7"] + 3 * [
        "kdamond 7 target 1"
    ]


@pytest.mark.parametrize("lost", [4, 30, len(LINES[-1]), 2 * len(LINES[-1]) + 50])
def test_a_cut_off_last_snapshot_is_dropped_with_a_remark(read, lost):
    got = read(TEXT[:-lost])
    assert got.rows == read(TEXT).rows[:3]
    assert "cut off at line" in got.said


def test_a_cut_in_the_second_target_drops_the_whole_aggregation(read):
    lines = [row(1, 0), row(1, 0, target=1), row(2, 0), row(2, 0, target=1, of=2)]
    assert [each.time_s for each in read(lines).items] == [1]


def test_lost_events_drop_their_snapshot_and_name_the_line(read):
    got = read([*LINES[:7], b"CPU:0 [LOST 2 EVENTS]\n", *LINES[9:]])
    assert [each.time_s for each in got.items] == [100, 102.08, 103.12]
    assert "line 6 has only 3 of its 5" in got.said


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (row(200, 0).replace(b"0-4096", b"0-4x96"), "line 21: damaged"),
        (row(200, 0).replace(b"0-4096", b"9000-4096"), "line 21: damaged"),
        (row(200, 2**64 + 4096), "line 21: damaged"),
        (row(200, 0, of=10**9), "line 21: a snapshot has more than"),
        (row(200, 0).replace(b".000000", b""), "line 21: no time"),
        (b"".join(LINES[:5]), "line 21: time goes back"),
        (b"x" * (2 << 20), "line 21 is longer"),
        (b"".join(row(200, 0, pid=pid) for pid in range(300)), "more than 256 kdamonds"),
    ],
    ids=range(8),
)
def test_damage_names_the_file_and_line(read, line, message):
    with pytest.raises(InputError, match=f"/trace: .*{message}"):
        read(TEXT + line)


def test_endless_other_text_is_refused(read, monkeypatch):
    monkeypatch.setattr(text, "MAX_FOREIGN_BYTES", 1 << 20)
    with pytest.raises(InputError, match="no damon_aggregated event in 1 MiB"):
        read(gzip.compress(b"nothing here\n" * 300_000, 1))
