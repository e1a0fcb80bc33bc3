import re
import sys
from pathlib import Path

import pytest

from testkit.rig import until
from tests.live.systemd.host import DAMOND, api, kdamond_count, run, unit_property

pytestmark = pytest.mark.usefixtures("package")


def test_installing_starts_nothing():
    assert (unit_property("ActiveState"), unit_property("UnitFileState")) == (
        "inactive",
        "disabled",
    )


def test_the_unit_is_the_shipped_one_and_is_confined():
    shipped = Path(__file__).parents[3] / "systemd/damond.service"
    assert Path(unit_property("FragmentPath")).read_text() == shipped.read_text()
    assert unit_property("DropInPaths") == ""
    report = run("systemd-analyze", "security", "damond")
    assert float(re.search(r"exposure level .*: ([\d.]+)", report)[1]) <= 3.5


def test_it_runs_on_a_host_with_no_python():
    assert "python" not in run("dpkg-query", "--show", "--showformat=${Depends}", "damond")
    patterns = ("bin/python*", "lib/python*", "lib/*/libpython*.so*", "local/lib/python*")
    pythons = {path.resolve() for each in patterns for path in Path("/usr").glob(each)}
    pythons |= {Path(sys.executable).resolve(), Path(re.__file__).parent.parent}
    hide = (
        'for path; do if [ -d "$path" ]; then mount -t tmpfs none "$path";'
        ' elif [ -e "$path" ]; then mount --bind /dev/null "$path"; fi; done;'
        f"if /usr/bin/python3 -V || {sys.executable} -V; then exit 1; fi; exec {DAMOND} --version"
    )
    assert "damond " in run("unshare", "--mount", "sh", "-ec", hide, "sh", *pythons)


def test_every_bundled_library_comes_with_its_licence():
    lock = Path(__file__).parents[3] / "packaging/python-amd64.lock"
    pinned = re.findall(r"/([^/]+)-[^-/]+\.conda#", lock.read_text())
    licences = Path("/usr/share/doc/damond/licences")
    assert pinned
    assert {path.parent.name for path in licences.glob("*/*")} == set(pinned)


def test_bash_completes_a_command():
    script = (
        "PATH=/usr/bin; . /usr/share/bash-completion/completions/damond;"
        'COMP_WORDS=(damond che) COMP_CWORD=1; _damond_completion damond; echo "${COMPREPLY[@]}"'
    )
    assert run("bash", "-c", script).strip() == "check-config"


def test_with_no_target_it_runs_feeds_the_watchdog_and_leaves_damon_free():
    run("systemctl", "start", "damond")
    # Type=notify: it answers as soon as `start` has returned.
    status = api("/v1/status")
    assert (status["targets"], status["problems"]) == ([], [])
    fed = unit_property("WatchdogTimestampMonotonic")
    until(lambda: unit_property("WatchdogTimestampMonotonic") != fed)
    assert kdamond_count() == 0
