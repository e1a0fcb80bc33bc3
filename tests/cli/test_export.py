import subprocess

import numpy as np
import pytest

from damond.cli.export import command
from damond.traces import open_trace
from damond.traces.recording import RecordingWriter
from damond_policy.cells import Cells
from damond_policy.errors import InputError
from damond_policy.observation import Observation
from damond_policy.settings import Settings
from testkit.damo import damo


@pytest.fixture
def recording(tmp_path):
    with RecordingWriter(tmp_path / "recording") as writer:
        for name, accesses in (("db", [0.3, 0, np.nan, 4]), ("cache", [1, 1, 1, 0])):
            writer.begin(name, Settings(), "sum")
            for time_s in range(25):
                writer.write(name, Observation(time_s, 1, Cells.uniform(4), np.float32(accesses)))
    return tmp_path / "recording"


def test_damo_reports_the_working_set_of_all_targets(recording, tmp_path):
    command(recording, tmp_path / "out")
    report = subprocess.check_output(damo("report", "wss", "-i", tmp_path / "out"), text=True)
    assert "# avr:\t5.000 MiB" in report


def test_counts_are_rounded_up_and_unknown_cells_left_out(recording, tmp_path):
    command(recording, tmp_path / "out")
    with open_trace(tmp_path / "out") as trace:
        first, *_ = trace.raw_snapshots()
    assert ((first.start >> 20).tolist(), first.accesses.tolist()) == ([0, 1, 3], [1, 0, 4])
    assert trace.snapshots == 50
    assert (tmp_path / "out").stat().st_mode & 0o777 == 0o600


def test_no_file_is_overwritten(recording):
    with pytest.raises(InputError, match="already exists"):
        command(recording, recording)


def test_a_damaged_recording_leaves_no_output(recording, tmp_path):
    data = bytearray(recording.read_bytes())
    data[len(data) // 2] ^= 1
    recording.write_bytes(data)
    with pytest.raises(InputError, match="damaged"):
        command(recording, tmp_path / "out")
    assert list(tmp_path.iterdir()) == [recording]
