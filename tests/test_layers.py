"""Which part may import what."""

import ast
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder

ROOT = Path(__file__).parent.parent
CORE = {"damond_policy", "numpy", "lightgbm", "pydantic", "pydantic_core"}
EXTRAS = {"sklearn", "optuna", "pyarrow", "matplotlib", "jinja2", "distributed", "dask"}
OF_THE_SYSTEM = {"os", "subprocess", "socket", "ctypes", "fcntl", "signal", "logging"}
TRAINING = "damond_policy.training"

TREES = {
    ".".join(path.relative_to(base).with_suffix("").parts).removesuffix(".__init__"): ast.parse(
        path.read_text()
    )
    for base, package in ((ROOT, "damond"), (ROOT / "policy", "damond_policy"))
    for path in (base / package).rglob("*.py")
}


def inside(name, *packages):
    return any(f"{name}.".startswith(f"{package}.") for package in packages)


def imports(module):
    """Wherever in the module they stand. `from a import b` gives `a` and `a.b`."""
    found = set()
    for node in ast.walk(TREES[module]):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{module} has a relative import"
            found |= {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}
    return found


def imports_within(package):
    return [(name, found) for name in TREES if inside(name, package) for found in imports(name)]


def loaded_by(code):
    script = f"import sys, contextlib\nwith contextlib.suppress(SystemExit):\n  {code}\n"
    script += "print(*sys.modules, file=sys.stderr)"
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    return {name.split(".")[0] for name in done.stderr.split()}


def test_the_policy_imports_only_its_own_libraries_and_never_the_system():
    allowed = CORE | (sys.stdlib_module_names - OF_THE_SYSTEM)
    for module, found in imports_within("damond_policy"):
        if inside(module, TRAINING):
            assert inside(found, *allowed, *EXTRAS, "scipy"), module
        else:
            assert inside(found, *allowed), module
            assert not inside(found, TRAINING), module


def test_the_policy_never_prints():
    for module in (name for name in TREES if inside(name, "damond_policy")):
        names = {node.id for node in ast.walk(TREES[module]) if isinstance(node, ast.Name)}
        assert "print" not in names, module


def test_the_product_imports_nothing_that_the_wheel_leaves_out():
    for module, found in imports_within("damond"):
        assert not inside(found, "bench", "testkit", "models", "tests"), module


def test_the_kernel_layer_knows_nothing_of_the_daemon_or_its_decisions():
    for module, found in imports_within("damond.kernel"):
        assert not inside(found, "damond.daemon", "damond.cli", "damond_policy.engine"), module


def test_nothing_that_the_daemon_imports_leads_to_training_or_an_extra():
    seen, waiting = set(), ["damond.cli.run", "damond.cli.record"]
    while waiting:
        name = waiting.pop()
        assert not inside(name, TRAINING, *EXTRAS)
        if name in TREES and name not in seen:
            seen.add(name)
            waiting += [name.rpartition(".")[0], *imports(name)]
    assert "damond_policy.engine" in seen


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
