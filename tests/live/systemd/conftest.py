"""Each fixture brings the guest to a state if it isn't there, since that is slow in emulation."""

import shutil
import tomllib
from pathlib import Path

import pytest

from testkit.rig import Cgroup, until
from tests.live.systemd.host import DAMOND, DROP_INS, MIB, TARGET, api, run, target, unit_property

ROOT = Path(__file__).parents[3]
VERDICT = Path("/run/holder/verdict")
HELD_MIB = 24
SITE = 'metrics_address = "127.0.0.1:9477"\ncells = 256'


@pytest.fixture
def package():
    assert Path("/run/systemd/system").is_dir(), "start the guest with --systemd"
    if not Path(DAMOND).exists():
        version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
        debs = list(ROOT.glob(f"dist/damond_{version}_*.deb"))
        assert debs, "build the package first: packaging/build-deb"
        run("dpkg", "--install", debs[0])
        (DROP_INS / "site.toml").write_text(SITE)
    yield
    print(run("journalctl", "-u", "damond", "-n", "40", "-o", "short-monotonic", status=None))


class Holder:
    """A service of another user."""

    size_bytes = HELD_MIB * MIB

    def __init__(self):
        script = shutil.copy(Path(__file__).with_name("holder.py"), "/run")
        Path(script).chmod(0o644)
        options = ("--unit=holder", "--uid=nobody", "--property=RuntimeDirectory=holder")
        run("systemd-run", *options, "/usr/bin/python3", script, str(HELD_MIB), VERDICT)
        self.verdict()

    def verdict(self):
        return until(lambda: VERDICT.exists() and VERDICT.read_text())

    def check(self):
        VERDICT.unlink()
        run("systemctl", "kill", "--signal=USR1", "holder")
        return self.verdict()

    def swapped_bytes(self):
        pid = unit_property("MainPID", "holder")
        return int(Path(f"/proc/{pid}/status").read_text().split("VmSwap:")[1].split()[0]) << 10

    def wait_until_paged_out(self):
        until(lambda: self.swapped_bytes() > self.size_bytes / 2)
        Cgroup("system.slice/holder.service").check_saving(lambda: target()["saved_bytes"])


@pytest.fixture(scope="session")
def holder():
    yield Holder()
    run("systemctl", "stop", "holder")


@pytest.fixture
def config(package):
    """The drop-in that names the holder."""
    path = DROP_INS / "holder.toml"
    path.write_text(TARGET)
    return path


@pytest.fixture
def service(holder, config):
    """The daemon under the shipped unit, with the holder as its target."""
    run("systemctl", "start", "damond")
    if not api("/v1/status")["targets"]:
        run("systemctl", "kill", "--kill-whom=main", "--signal=HUP", "damond")
        until(lambda: api("/v1/status")["targets"])
