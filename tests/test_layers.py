"""Which part may import what."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
POLICY = ROOT / "policy" / "damond_policy"
CORE = {"damond_policy", "numpy", "lightgbm", "pydantic", "pydantic_core"}
EXTRAS = {"sklearn", "optuna", "pyarrow", "matplotlib", "jinja2", "distributed", "dask"}
OF_THE_SYSTEM = {"os", "subprocess", "socket", "ctypes", "fcntl", "signal", "logging"}


def nodes(path):
    return ast.walk(ast.parse(path.read_text()))


def imports(path):
    found = set()
    for node in nodes(path):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            found.add(node.module)
    return found


def loaded_by(code):
    script = f"import sys, contextlib\nwith contextlib.suppress(SystemExit):\n  {code}\n"
    script += "print(*sys.modules, file=sys.stderr)"
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    return {name.split(".")[0] for name in done.stderr.split()}


def test_the_policy_imports_only_its_own_libraries_and_never_the_system():
    for path in POLICY.rglob("*.py"):
        allowed = CORE | (sys.stdlib_module_names - OF_THE_SYSTEM)
        if path.parent.name == "training":
            allowed |= EXTRAS | {"scipy"}
        assert {name.split(".")[0] for name in imports(path)} <= allowed, path


def test_the_policy_never_prints():
    for path in POLICY.rglob("*.py"):
        assert not [n for n in nodes(path) if isinstance(n, ast.Name) and n.id == "print"], path


def test_nothing_that_the_daemon_imports_leads_to_training_or_an_extra():
    seen, waiting = set(), ["damond.live.daemon", "damond.live.record"]
    while waiting:
        name = waiting.pop()
        assert name.split(".")[0] not in EXTRAS
        assert not name.startswith("damond_policy.training")
        if name.startswith("damond") and name not in seen:
            seen.add(name)
            base = (ROOT / "policy" if name.startswith("damond_policy") else ROOT).joinpath(
                *name.split(".")
            )
            files = base.glob("*.py") if base.is_dir() else [base.with_suffix(".py")]
            skipped = name == "damond_policy"
            waiting += [found for path in files if not skipped for found in imports(path)]
    assert "damond_policy.engine" in seen


@pytest.mark.parametrize("arguments", [["--help"], ["status", "--socket", "/nonexistent/socket"]])
def test_help_and_status_load_neither_numpy_nor_lightgbm(arguments):
    loaded = loaded_by(f"sys.argv[1:] = {arguments}; from damond.cli.main import main; main()")
    assert "typer" in loaded
    assert not loaded & {"numpy", "lightgbm"}
