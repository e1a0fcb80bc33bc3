"""python -m bench.publish NAME...: run benchmarks, and replace their pages in bench/results."""

import ast
import re
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from testkit.guest.machine import Machine

BENCH = Path(__file__).parent
# With two emulated cores, one spins whenever a busy host has taken the other off its CPU.
REAL, HURRIED = Machine(cpus=1, memory_mib=6144), Machine(memory_mib=6144, clock="hurried")


class Page(NamedTuple):
    module: str
    guest: Machine | None = None
    runs: Sequence[str] = ("",)
    """The arguments of each run. Several runs add their rows to one table."""


_ON_THE_HOST = "tick reading replaying commands tracers training coarse audit_size refaults week"
PAGES = {module.replace("_", "-"): Page(module) for module in _ON_THE_HOST.split()} | {
    "watching": Page("watching", REAL),
    "fixed-cost": Page("fixed_cost", HURRIED),
    "scale": Page("scale", HURRIED, ["alone many"]),
    "scale-large": Page("scale", HURRIED, ["sparse burst full sizes"]),
    "churn": Page("scale", HURRIED, ["churn"]),
    "survey": Page("survey", REAL),
    "soak": Page("soak", HURRIED),
    "defaults": Page("defaults", REAL, [*(f"sqlite-scans.{n}" for n in (1, 2, 3)), "surprise.1"]),
}


def _output(page: Page, arguments: str) -> str:
    words = ["-m", f"bench.{page.module}", *arguments.split()]
    if page.guest is None:
        return subprocess.check_output([sys.executable, *words], text=True)
    with tempfile.TemporaryDirectory() as folder:
        out, guest = Path(folder, "out"), replace(page.guest, output=Path(folder))
        if guest.run(["sh", "-c", 'python "$@" > "$0"', str(out), *words]):
            sys.exit(f"bench.{page.module} failed. Its page is as it was.")
        return out.read_text()


def render(name: str, page: Page, outputs: Sequence[str]) -> str:
    """The module's docstring gives the title and the method."""
    method = ast.get_docstring(ast.parse((BENCH / f"{page.module}.py").read_text())) or ""
    title, _, method = method.partition("\n\n")
    cpu = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[:1]
    where = " ".join(cpu) or "an unknown CPU"
    if page.guest:
        where = (
            f"{where}: Linux {page.guest.kernel} on one emulated core with "
            f"[the {page.guest.clock} clock](../../docs/testing.md#the-guest), under scripted load"
        )
    made = f"Made by `python -m bench.publish {name}` with damond {version('damond')}, on {where}."
    rows = "".join([outputs[0], *(each.split("\n", 2)[2] for each in outputs[1:])])
    return "\n\n".join(filter(None, [f"# {title.rstrip('.')}", made, method, rows.strip()])) + "\n"


def main() -> None:
    if not sys.argv[1:] or not PAGES.keys() >= set(sys.argv[1:]):
        sys.exit(f"Name some of: {' '.join(PAGES)}")
    for name in sys.argv[1:]:
        page, path = PAGES[name], BENCH / f"results/{name}.md"
        path.write_text(text := render(name, page, [_output(page, each) for each in page.runs]))
        print(text, flush=True)


if __name__ == "__main__":
    main()
