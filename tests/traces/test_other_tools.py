"""What perf and damo write beside their usual records. The files are modelled on real ones."""

import re
from pathlib import Path

import pytest

from damond.traces import stream
from damond_policy.errors import InputError

FILES = {path.name: path.read_bytes() for path in (Path(__file__).parent / "data").iterdir()}
BASE, SIZE = 0x7F1000000000, 8 << 20
ROWS = [
    [(0, BASE + at * SIZE, BASE + (at + 1) * SIZE, 5 * (at == tick % 4)) for at in range(4)]
    for tick in range(6)
]
PERF_TRACE, WITH_PROBES = FILES["perf-trace.txt"], FILES["region-aggregated.txt"]


def with_named_fields(text):
    def named(match):
        names = (b"target_id", b"nr_regions", b"start", b"end", b"nr_accesses", b"age")
        fields = zip(names, match.groups(), strict=True)
        return b", ".join(b"%s: %s" % field for field in fields if field[1] != b"0")

    return re.sub(rb"target_id=(\d+) nr_regions=(\d+) (\d+)-(\d+): (\d+) (\d+)", named, text)


NAMED = with_named_fields(PERF_TRACE)
BOTH_EVENTS = b"".join(
    line.replace(b"region_agg", b"agg").replace(b" probe_hits=02 00", b"") + line
    for line in WITH_PROBES.splitlines(keepends=True)
)
FORMS = {
    "perf trace": PERF_TRACE,
    "damo report trace": FILES["damo-report-trace.txt"],
    "named fields": NAMED,
    "hexadecimal": re.sub(rb"\d{15}", lambda match: b"%#x" % int(match[0]), NAMED),
    "a pointer for an id": NAMED.replace(b"(", b"(target_id: -121171723722880, "),
    "beside system calls": NAMED.replace(b" kdamond.0/", b" (         ): kthreadd/"),
    "another order": re.sub(rb"(nr_regions: 4), (.*end: \d+)", rb"\2, \1", NAMED),
    "padded": NAMED.replace(b",", b" , "),
    "one thread": NAMED.replace(b"kdamond.0/811 ", b""),
    "probes": WITH_PROBES,
    "probes in perf trace": PERF_TRACE.replace(b"n_agg", b"n_region_agg").replace(
        b")", b" probe_hits=13 00)"
    ),
    "both events": BOTH_EVENTS,
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("ending", [b"\n", b"\r\n", b""])
@pytest.mark.parametrize("chunk_bytes", [90, 1 << 20])
def test_each_form_gives_the_same_six_seconds(read, monkeypatch, form, ending, chunk_bytes):
    monkeypatch.setattr(stream, "CHUNK_BYTES", chunk_bytes)
    got = read(FORMS[form].rstrip().replace(b"\n", ending or b"\n") + ending)
    assert (got.rows, got.trace.duration_s, got.said) == (ROWS, 5, "")


def test_perf_trace_may_leave_out_a_start_of_zero_and_tells_kdamonds_apart(read):
    line = b"  0.030 kdamond.0/%d damon:damon_aggregated(target_id: 1, nr_regions: 1, end: 4096)\n"
    got = read([line % 7, line % 8])
    assert got.rows == 2 * [[(1, 0, 4096, 0)]]
    assert [(s.source, s.time_s) for s in got.items] == [("kdamond 7", 3e-5), ("kdamond 8", 3e-5)]


@pytest.mark.parametrize("form", [PERF_TRACE, NAMED], ids=["kernel's", "named"])
def test_a_perf_trace_that_is_cut_off_keeps_its_whole_snapshots(read, form):
    got = read(form[:-3])
    assert got.rows == ROWS[:5]
    assert "cut off at line 24" in got.said


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b"nr_accesses: 5", b"nr_accesses: 5x", "line 1: damaged"),
        (b"nr_accesses: 5", b"nr_accesses: -5", "line 1: damaged"),
        (b"nr_accesses: 5", b"nr_accesses: -05", "line 1: damaged"),
        (b"age: 2)", b"age: 2", "line 2: damaged"),
        (b"age: 2)", b"age: 2, nr_accesses: 5)", "line 2: damaged"),
        (b"age: 2)\n", b"age: 2)", "line 2: damaged"),
        (b", nr_accesses: 5", b", nr_regions: 4", "line 1: damaged"),
        (b"nr_regions: 4, ", b"", "line 1: damaged"),
        (b"250.000", b"", "line 1: no time"),
    ],
)
def test_damage_in_a_perf_trace_is_not_taken_for_a_zero(read, old, new, message):
    with pytest.raises(InputError, match=message):
        read(NAMED.replace(old, new, 1))


@pytest.mark.parametrize("chunk_bytes", [90, 1 << 20])
@pytest.mark.parametrize("times", [rb"9\1.0", rb"90.\1"], ids=["1s", "100ms"])
def test_rows_of_several_aggregations_never_make_one(read, monkeypatch, times, chunk_bytes):
    monkeypatch.setattr(stream, "CHUNK_BYTES", chunk_bytes)
    with pytest.raises(InputError, match=r"no whole snapshot.* only 1 of its 4 regions.*--filter"):
        read(re.sub(rb"9(\d)\.0", times, FILES["filtered.txt"]))


def test_a_kdamond_that_is_preempted_between_rows_loses_nothing(read):
    assert read(WITH_PROBES.replace(b"90.000000", b"89.950000", 2)).rows == ROWS


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("killed.perf.data", r"trace: perf was killed before it finished .*again.*SIGINT"),
        ("report-raw.txt", "a report that damo printed. Give the record that it was made from"),
    ],
)
def test_what_cannot_be_read_is_told_what_to_give_instead(read, name, message):
    with pytest.raises(InputError, match=message):
        read(FILES[name])


def test_addresses_that_start_over_begin_a_second_address_space(read):
    assert read(FILES["second-list.data"]).rows == [[*ROWS[0], (1, BASE, BASE + 4 * SIZE, 0)]]


def test_tuned_intervals_are_watched_time(read):
    got = read(FILES["tuned-intervals.data"], ticks=True)
    assert [tick.observation.covered_s for tick in got.items] == pytest.approx(
        [70, 80, 90, 75, 95, 80]
    )
    assert (got.trace.duration_s, got.trace.can_judge) == (420, False)
    assert "too coarse in time" in got.said
    assert "gap" not in got.said
