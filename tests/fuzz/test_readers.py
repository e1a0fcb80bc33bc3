"""Damaged files give a sound answer or an `InputError`, within a cap on memory and CPU time.

For a long run: DAMOND_FUZZ_CASES=20000 pytest tests/fuzz --hypothesis-seed=1
"""

import json
import os
import re
import resource
import signal
import zlib
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

import msgspec
import numpy as np
import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from damond.cli import export, replay, why
from damond.traces import frames, open_trace
from damond.traces.recording import RecordingWriter
from damond.traces.snapshot import Remarks
from damond.traces.stream import Stream
from damond.traces.ticks import Sizes
from damond_policy.cells import Cells
from damond_policy.errors import InputError
from damond_policy.observation import Feedback, Observation
from damond_policy.settings import Settings
from testkit.traces import as_json, as_legacy, as_text, synthetic

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

CASES = os.environ.get("DAMOND_FUZZ_CASES")
fuzz = settings(derandomize=not CASES, max_examples=int(CASES or 60), deadline=None, database=None)
SPARE_BYTES, CPU_S = 1 << 30, 30

NUMBERS = [0, -1, 1, 4096, 2**31, 2**62, 2**63 - 1, 2**64 - 1, 1e-320, 1e10, 1e308, -1e308]
TIMES = ["0001-01-01T00:00:00+23:00", "9999-12-31T23:59:59-23:00", "2027-01-31T13:30:00"]
VALUES = [*NUMBERS, *TIMES, None, True, "", "\x1b[2J", "5 %", "9 EiB", "1 h", [], {}, [[]], "<f2"]
PIECES = [b"9" * 19, b"-", b"\n", b"\r", b"\0" * 8, b"\xff" * 8, b"}]", b"\x1b[0m", b"[" * 2000]
SPELLED = [*(str(each).encode() for each in NUMBERS), b"1e999", b"NaN", b"9" * 5000]
FLOATS = [np.float32(each).tobytes() for each in (np.nan, -1, 3e38, 1e-45)]

places = st.integers(0, 1 << 16)


def spliced(place, size, new, data):
    at = place % (len(data) + 1)
    return data[:at] + new + data[at + size :]


def renumbered(place, new, data):
    found = list(re.finditer(rb"\d[\d,.]*\d|\d", data))
    if not found:
        return data
    number = found[place % len(found)]
    return spliced(number.start(), len(number[0]), new, data)


def line_copied(source, place, data):
    lines = data.splitlines(keepends=True) or [b""]
    lines.insert(place % len(lines), lines[source % len(lines)])
    return b"".join(lines)


byte_edits = st.lists(
    st.builds(partial, st.just(spliced), places, st.integers(0, 9), st.binary(max_size=4))
    | st.builds(partial, st.just(spliced), places, st.just(1 << 20), st.just(b""))
    | st.builds(partial, st.just(spliced), places, st.integers(0, 9), st.sampled_from(PIECES))
    | st.builds(partial, st.just(renumbered), places, st.sampled_from(SPELLED))
    | st.builds(partial, st.just(line_copied), places, places),
    max_size=3,
)
tree_edits = st.lists(st.tuples(places, st.sampled_from([*VALUES, ...])), max_size=3)


def damaged(data, edits):
    for edit in edits:
        data = edit(data)
    return data


def slots(node):
    for key in node if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from slots(node[key])


def changed(tree, edits):
    """Replace values, or for an ellipsis remove them. An array of floats gets one odd float."""
    for place, value in edits:
        if found := list(slots(tree)):
            node, key = found[place % len(found)]
            if value is ...:
                del node[key]
            elif isinstance(node[key], bytes) and value in NUMBERS:
                odd = FLOATS[NUMBERS.index(value) % len(FLOATS)]
                node[key] = spliced(4 * (place % 3), 4, odd, node[key])
            else:
                node[key] = json.loads(json.dumps(value))
    return tree


@contextmanager
def capped():
    """Passes over an `InputError`. A runaway fails the test, and not the machine."""
    with ExitStack() as stack:
        limits = resource.getrlimit(resource.RLIMIT_AS)
        most_bytes = psutil.Process().memory_info().vms + SPARE_BYTES
        resource.setrlimit(resource.RLIMIT_AS, (most_bytes, limits[1]))
        stack.callback(resource.setrlimit, resource.RLIMIT_AS, limits)
        handler = signal.signal(signal.SIGPROF, lambda *_: pytest.fail("it doesn't end"))
        stack.callback(signal.signal, signal.SIGPROF, handler)
        signal.setitimer(signal.ITIMER_PROF, CPU_S)
        stack.callback(signal.setitimer, signal.ITIMER_PROF, 0)
        with suppress(InputError):
            yield


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz")


@pytest.fixture(scope="module")
def recording(folder):
    cells, shares = Cells.uniform(3), np.float32([0, 0.5, 1])
    with RecordingWriter(folder / "whole") as writer:
        for name in ("db", "web"):
            writer.begin(name, Settings(warmup_s=0), "")
        for tick in range(4):
            sizes = Sizes(9 + tick, 4, {"shared": 5}, True, 3, 2, 7, 6, 8)
            feedback = Feedback(shares, 1 - shares, 0 * shares)
            writer.write("db", Observation(tick, 1, cells, shares * tick, feedback), sizes)
        writer.configure("web", Settings(save_share=0.5), "")
        writer.write("web", Observation(0, 1, cells, shares))
        writer.end("web")
    return (folder / "whole").read_bytes()


def check_trace(path: Path, *, as_recorded=False):
    with capped(), open_trace(path) as trace:
        for tick in trace:
            assert tick.observation.time_s >= 0
            assert (tick.observation.cells.size_bytes > 0).all()
        path.with_suffix(".out").unlink(missing_ok=True)
        export.command(path, path.with_suffix(".out"))
        replay.command([path], as_recorded=as_recorded)


TRACES = {
    write.__name__: b"".join(write(synthetic(4, 3, adaptive=True)))
    for write in (as_text, as_json, as_legacy)
}


@pytest.mark.parametrize("kind", [*TRACES, "recording"])
@fuzz
@given(edits=byte_edits, packed_edits=st.none() | byte_edits)
def test_a_trace_with_damaged_bytes(folder, recording, kind, edits, packed_edits):
    data = damaged(TRACES.get(kind, recording), edits)
    if packed_edits is not None:
        data = damaged(zlib.compress(data), packed_edits[2:])
    (folder / "trace").write_bytes(data)
    check_trace(folder / "trace")


@fuzz
@given(edits=tree_edits)
def test_damo_json_with_wrong_values(folder, edits):
    (folder / "trace").write_text(json.dumps(changed(json.loads(TRACES["as_json"]), edits)))
    check_trace(folder / "trace")


@fuzz
@given(edits=tree_edits, as_recorded=st.booleans())
def test_a_recording_with_wrong_values_under_right_checksums(folder, recording, edits, as_recorded):
    whole = frames.read_frames(Stream(iter([recording])), Remarks())
    (folder / "trace").unlink(missing_ok=True)
    writer = frames.FrameWriter(folder / "trace")
    for message in changed([msgspec.msgpack.decode(data) for _, data in whole], edits):
        writer.append(msgspec.msgpack.encode(message))
    writer.close()
    check_trace(folder / "trace", as_recorded=as_recorded)


STAMP = {"v": 1, "time": "2027-01-31T13:30:00Z", "target": "db", "time_s": 60.0}
RANGE = {"space": 7, "start": 4096, "end": 8192}
SHAP = {"features": {"a": 1, "b": None}, "contributions": {"a": -2, "b": 1}, "margin": -1}
LOG = [
    STAMP | RANGE | SHAP | {"action": "pageout", "reason": "idle"},
    STAMP | {"event": "outcome", "move": "pageout", "error": None},
    STAMP | {"event": "config", "config": {"cells": 16}},
]
QUERIES = [{}, {"address": [4096]}, {"since": 1.0}, {"until": why.parse_moment("2030-01-01")}]


@fuzz
@given(tree=tree_edits, edits=byte_edits, query=st.sampled_from(QUERIES), as_json=st.booleans())
def test_a_damaged_audit_log(folder, tree, edits, query, as_json):
    lines = changed(json.loads(json.dumps(LOG)), tree)
    data = "".join(json.dumps(line) + "\n" for line in lines).encode()
    (folder / "log").write_bytes(damaged(data, edits))
    with capped():
        why.command(audit=folder / "log", events=True, as_json=as_json, **query)
