import gzip
import lzma
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest

from damond.traces import open_trace
from damond_policy.errors import InputError
from testkit.traces import as_json, as_text, synthetic

PERF_GZ = (Path(__file__).parent / "data/two-kdamonds.perf.data.gz").read_bytes()
DAT_GZ = (Path(__file__).parent / "data/one-kdamond.trace.dat.gz").read_bytes()
TEXT = b"".join(as_text(synthetic(3, 4)))


def test_a_good_trace_has_totals_and_no_remarks(read):
    trace = read(as_text(synthetic(301, 60, interval_s=1)), ticks=True).trace
    assert (trace.snapshots, trace.rows, trace.duration_s) == (301, 301 * 60, 300)
    assert (trace.remarks, trace.progress, trace.residency_known) == ([], 1, False)
    assert trace.can_judge


@pytest.mark.parametrize(
    ("change", "remark"),
    [
        (lambda s: s, "too short to judge: it covers 10.4 s"),
        (lambda s: s, "about 4 regions"),
        (lambda s: replace(s, time_s=s.time_s * 10), "too coarse in time"),
        (lambda s: replace(s, time_s=s.time_s + 180 * (s.time_s > 105)), "1 gap, 3 min in all"),
        (lambda s: replace(s, accesses=s.accesses * 0), "no access at all"),
    ],
)
def test_a_weak_trace_is_read_with_a_remark(read, change, remark):
    got = read(as_text(map(change, synthetic(10, 4))), ticks=True)
    assert remark in got.said
    assert not got.trace.can_judge


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "it is empty"),
        (b"time,start,end\n1,2,3\n", "no damon_aggregated events"),
        (TEXT[:200], "no whole snapshot"),
        (lzma.compress(TEXT), "compressed with xz"),
        (TEXT.decode().encode("utf-16-le"), "iconv -f UTF-16LE"),
        (TEXT.decode().encode("utf-16-be"), "iconv -f UTF-16BE"),
        (b'\x1b[1;39m[\n  \x1b[1;39m{\n  \x1b[0m\x1b[34;1m"snapshots"', "JSON with colour codes"),
    ],
    ids=range(7),
)
def test_what_is_no_trace_is_refused_with_the_reason(read, data, message):
    with pytest.raises(InputError, match=message):
        read(data)


def test_a_missing_file_or_a_folder_is_bad_input(tmp_path):
    for path in (tmp_path / "none", tmp_path):
        with pytest.raises(InputError, match=str(path)):
            open_trace(path)


def test_standard_input_is_read():
    code = "from damond.traces import *; t = open_trace('-'); print(len(list(t)), t.progress)"
    done = subprocess.run(
        [sys.executable, "-c", code], input=gzip.compress(TEXT), capture_output=True, check=True
    )
    assert done.stdout == b"3 None\n"


def test_perf_data_is_read_through_perf_whatever_its_name(read, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("--script=x").write_bytes(gzip.decompress(PERF_GZ))
    with open_trace(Path("--script=x")) as trace:
        spaces = Counter((each.source, each.space.max()) for each in trace.raw_snapshots())
    assert (trace.format, trace.snapshots, trace.rows) == ("perf.data", 26, 468)
    assert sorted(space for _, space in spaces) == [0, 1]
    assert read(PERF_GZ).trace.rows == 468


def test_perf_s_complaint_is_passed_on(read):
    with pytest.raises(InputError, match=r"`perf script` could not read it: \w"):
        read(gzip.decompress(PERF_GZ)[:5000])


def test_trace_dat_is_read_through_trace_cmd(read):
    trace = read(DAT_GZ).trace
    assert (trace.format, trace.snapshots, trace.rows) == ("trace.dat", 8, 246)


def test_a_trace_dat_that_is_cut_off_is_refused_as_such(read):
    with pytest.raises(InputError, match=r"trace\.dat file gave no .* cut off"):
        read(gzip.decompress(DAT_GZ)[:-2000])


@pytest.mark.parametrize(("data", "tool"), [(PERF_GZ, "perf"), (DAT_GZ, "trace-cmd")])
def test_a_missing_tool_is_named(read, monkeypatch, tmp_path, data, tool):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(InputError, match=f"needs {tool}. Install"):
        read(data)


def test_a_trace_in_colour_is_read(read):
    coloured = TEXT.replace(b"damon_aggregated", b"\x1b[01;31m\x1b[Kdamon_aggregated\x1b[m\x1b[K")
    assert read(coloured).rows == read(TEXT).rows


def test_a_jump_of_decades_is_refused(read):
    with pytest.raises(InputError, match="by snapshot 3, time has jumped ahead"):
        read(TEXT.replace(b"102.08", b"1800000000.08"), ticks=True)


def test_a_trace_that_begins_within_a_line_is_not_said_to_end_within_one(read):
    said = read(TEXT[20:]).said
    assert "at line 2 has only 3 of its 4 regions" in said
    assert "cut off" not in said


def test_a_closed_standard_input_is_refused(monkeypatch):
    monkeypatch.setattr(sys, "stdin", None)
    with pytest.raises(InputError, match="Pipe a trace in"):
        open_trace(Path("-"))


@pytest.mark.parametrize("write", [as_text, as_json])
def test_prompts_pasted_around_a_trace_are_skipped(read, write):
    data = b"".join(write(synthetic(3, 4)))
    pasted = read(b"[me@h1 ~]$ grep damon_aggregated: trace\n" + data + b"[me@h1 ~]$ ")
    clean = read(data)
    assert (pasted.rows, pasted.said) == (clean.rows, clean.said)


def test_two_json_records_in_one_file_are_not_taken_for_one(read):
    with pytest.raises(InputError, match="trailing characters after snapshot 3"):
        read(2 * b"".join(as_json(synthetic(3, 4))))


def test_a_newline_after_gzip_is_no_cut(read):
    assert "cut off" not in read(gzip.compress(TEXT) + b"\n").said


@pytest.mark.parametrize(
    ("ranges", "physical"),
    [
        ([(0x100000, 0x7FFE0000)], True),  # A small x86 guest
        ([(0x100000000, 0x1080000000)], True),  # A larger host's biggest range
        ([(0x40000000, 0x240000000)], True),  # arm64
        ([(0x400000, 0x9500000)], False),  # A non-PIE program
        ([(0xF4000000, 0x100000000)], False),  # Java's heaps
        ([(0x80000000, 0x100000000)], False),
        ([(0x700000000, 0x780000000)], False),
        ([(0xC000000000, 0xC040000000)], False),  # Go's
        ([(0x100000000, 0x7FFC00000000), (0x100000000, 0x140000000)], False),
    ],
)
def test_only_addresses_that_begin_as_ram_does_are_called_physical(read, ranges, physical):
    row = "kdamond.0 1 [0] 1.0: damon_aggregated: target_id={} nr_regions=1 {}-{}: 1 0\n"
    lines = [row.format(target, *each).encode() for target, each in enumerate(ranges)]
    assert ("look physical" in read(lines).said) == physical


def test_perf_s_complaint_names_nothing_that_the_user_did_not_give(read):
    with pytest.raises(InputError, match="could not read it") as caught:
        read(b"PERFILE2" + 200 * b"\1")
    assert "/proc/self" not in str(caught.value)
    assert " -v" not in str(caught.value)
