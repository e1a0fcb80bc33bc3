"""What the import contracts in pyproject.toml can't express."""

import subprocess
import sys
import zipfile
from pathlib import Path

import grimp
import pytest
from hatchling.builders.wheel import WheelBuilder

ROOT = Path(__file__).parent.parent
CORE = {"damond_policy", "numpy", "lightgbm", "pydantic", "pydantic_core"}
EXTRAS = {"sklearn", "optuna", "pyarrow", "matplotlib", "jinja2", "distributed", "dask"}
START_THE_DAEMON = (
    "import damond.cli.main, damond.footprint; "
    "import damond.daemon.loop, damond.daemon.record; damond.footprint.for_the_daemon()"
)


def loaded_by(code):
    script = f"import sys, contextlib\nwith contextlib.suppress(SystemExit):\n  {code}\n"
    script += "print(*sys.modules, file=sys.stderr)"
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    return {name.split(".")[0] for name in done.stderr.split()}


def test_the_policy_imports_no_library_but_its_own():
    graph = grimp.build_graph("damond_policy", include_external_packages=True, cache_dir=None)
    packages = {name.split(".")[0] for name in graph.modules}
    assert packages - sys.stdlib_module_names <= {*CORE, *EXTRAS, "scipy"}


def test_the_daemon_loads_no_extra_and_nothing_for_training():
    assert not loaded_by(START_THE_DAEMON) & {*EXTRAS, "scipy", "lightgbm", "sqlite3"}


def test_record_needs_nothing_that_the_debian_package_leaves_out():
    assert not loaded_by("import damond.daemon.record") & {*EXTRAS, "scipy", "sqlite3"}


def test_the_daemon_logs_without_importing_more(tmp_path):
    check = (
        "from damond.audit import journal, log; from pathlib import Path; before = {*sys.modules}; "
        f"journal.Journal(log.LiveAuditLog(Path('{tmp_path}/log'), 1 << 20)).note('start', 'why'); "
        "assert not {*sys.modules} - before"
    )
    loaded_by(f"{START_THE_DAEMON}; {check}")


def test_the_daemon_leaves_no_lazy_import_for_later():
    """By then an upgrade may have replaced the files."""
    resolve = (
        "[each.resolve() for name, module in list(sys.modules.items()) "
        "if name.startswith('damond') and not name.startswith('damond.cli') "
        "for each in list(vars(module).values()) if type(each) is types.LazyImportType]"
    )
    check = f"before = {{*sys.modules}}; {resolve}; assert not {{*sys.modules}} - before"
    loaded_by(f"{START_THE_DAEMON}; import types; {check}")


@pytest.mark.parametrize("arguments", [["--help"], ["status", "--socket", "/nonexistent/socket"]])
def test_help_and_status_load_neither_numpy_nor_lightgbm(arguments):
    loaded = loaded_by(f"sys.argv[1:] = {arguments}; from damond.cli.main import main; main()")
    assert "typer" in loaded
    assert not loaded & {"numpy", "lightgbm"}


def test_the_wheel_installs_no_generic_name(tmp_path):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        names = {name.split("/")[0] for name in archive.namelist() if ".dist-info/" not in name}
    assert names == {"damond", "damond_policy", "damond_models"}
