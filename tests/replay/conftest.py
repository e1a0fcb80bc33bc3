import numpy as np
import pytest
from typer.testing import CliRunner

from damond.cli.main import app
from damond.traces.recording import RecordingWriter
from damond_policy.cells import Cells
from damond_policy.observation import Observation
from damond_policy.settings import Settings
from testkit.traces import as_text, save, synthetic


@pytest.fixture(scope="session")
def damond():
    """Runs a command in this process. An error for the user is raised."""

    def run(*arguments, status=0):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run


@pytest.fixture(scope="session")
def periodic(tmp_path_factory):
    """400 snapshots of 64 regions, as text."""
    return save(tmp_path_factory.mktemp("traces") / "periodic.txt", as_text(synthetic(400, 64)))


@pytest.fixture
def short(tmp_path):
    return save(tmp_path / "short.txt", as_text(synthetic(40, 12)))


@pytest.fixture
def record(tmp_path):
    """Writes a recording from each target's table of ticks by cells, one target after another."""

    def write(targets):
        with RecordingWriter(tmp_path / "made.rec") as writer:
            for name, table in targets.items():
                writer.begin(name, Settings(), "")
                cells = Cells.uniform(table.shape[1])
                for tick, row in enumerate(table.astype(np.float32)):
                    writer.write(name, Observation(tick, 1, cells, row))
        return tmp_path / "made.rec"

    return write
