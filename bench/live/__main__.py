"""python -m bench.live run | report"""

import argparse
import os
import subprocess
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

import msgspec

from bench.live import results
from bench.live.results import Plan
from bench.workloads import assets

RESULTS = Path(__file__).resolve().parents[1] / "results"
WORKLOADS = "redis-cron jvm-tasks sqlite-reports node-zipf"
SIMULATED_MODEL = RESULTS.parents[1] / "build" / "simulated-model"
POLICIES = "none damos-10s damos-30s damos-90s senpai memory-high damond-60%"
# Nine tenths of the large target are never read, so only a higher share asks for prediction.
LARGE_POLICIES = "none damos-30s damos-90s senpai memory-high damond-95%"
LARGE_MIB = 2150
LARGE_GUEST = threading.Lock()


def _model_that_saw_no_program() -> Path:
    """The embedded model was trained on these programs, so it would have an unfair start."""
    from models import recipe

    SIMULATED_MODEL.mkdir(parents=True, exist_ok=True)
    recipe.build(*map(recipe.program, recipe.CORPUS)).save(SIMULATED_MODEL)
    return SIMULATED_MODEL


def plans(options: argparse.Namespace) -> list[Plan]:
    shared = {
        "warmup_s": options.warmup,
        "measure_s": options.measure,
        "model": str((options.model or _model_that_saw_no_program()).resolve()),
    }
    groups = [
        options.workloads[first : first + options.per_guest]
        for first in range(0, len(options.workloads), options.per_guest)
    ]
    small = [
        Plan(f"live-seed{seed}-{number}", group, options.policies, seed, **shared)
        for seed in options.seeds
        for number, group in enumerate(groups, 1)
    ]
    large = [
        Plan(f"live-large{seed}", ["node-large"], LARGE_POLICIES.split(), seed, **shared)
        for seed in options.large_seeds
    ]
    return small + [msgspec.structs.replace(plan, copy_mib=LARGE_MIB) for plan in large]


def boot(plan: Plan, out: Path) -> int:
    memory_mib = 1024 + plan.copy_mib * len(plan.workloads) * len(plan.policies)
    # With two emulated cores, one spins whenever the host has taken the other off its CPU.
    machine = f"--cpus 1 --memory {memory_mib} --swap {memory_mib + 2048}".split()
    machine += ["--timeout", str(plan.duration_s + 900), "--output", str(out)]
    trial = ["-m", "bench.live", "--out", str(out), "trial", msgspec.json.encode(plan).decode()]
    guest = ["setpriv", "--pdeathsig", "TERM", sys.executable, "-m", "guest"]
    # Two large guests at once would need twice the memory.
    with LARGE_GUEST if plan.copy_mib == LARGE_MIB else nullcontext():
        return subprocess.call([*guest, *machine, "--", "python", *trial])


def run(options: argparse.Namespace) -> int:
    assets.build()
    wanted = plans(options)
    with ThreadPoolExecutor(options.jobs) as pool:
        statuses = list(pool.map(lambda plan: boot(plan, options.out), wanted))
    if failed := [plan.name for plan, status in zip(wanted, statuses, strict=True) if status]:
        sys.exit(f"Failed: {', '.join(failed)}")
    return 0


def run_trial(options: argparse.Namespace) -> int:
    from bench.live import trial

    plan = msgspec.json.decode(options.plan, type=Plan)
    try:
        trial.run(plan, options.out).save(options.out / f"{plan.name}.json")
    except Exception:
        traceback.print_exc()
        os._exit(1)  # A normal exit would wait for the copies to play to their end.
    return 0


def report(options: argparse.Namespace) -> int:
    from bench.live import curve, tables

    trials = results.load(options.out)
    if not trials:
        sys.exit(f"No live-*.json in {options.out}. Run: python -m bench.live run")
    print(tables.render(trials))
    curve.draw(trials, options.out / "live.svg")
    return 0


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.live")
    parser.add_argument("--out", type=Path, default=RESULTS, help="the folder of results")
    commands = parser.add_subparsers(required=True)
    runner = commands.add_parser("run", help="measure")
    runner.set_defaults(handler=run)
    runner.add_argument("--workloads", nargs="+", default=WORKLOADS.split())
    runner.add_argument("--policies", nargs="+", default=POLICIES.split())
    runner.add_argument("--seeds", nargs="*", type=int, default=[1, 2, 3])
    runner.add_argument("--large-seeds", nargs="*", type=int, default=[1])
    runner.add_argument("--warmup", type=float, default=270, help="seconds")
    runner.add_argument("--measure", type=float, default=240, help="seconds")
    runner.add_argument("--model", type=Path, help="default: one trained on the simulator alone")
    runner.add_argument("--jobs", type=int, default=2, help="guests at once; each needs a core")
    runner.add_argument("--per-guest", type=int, default=2, help="workloads in one guest")
    reporter = commands.add_parser("report", help="print the tables and draw live.svg")
    reporter.set_defaults(handler=report)
    inner = commands.add_parser("trial")
    inner.set_defaults(handler=run_trial)
    inner.add_argument("plan")
    options = parser.parse_args()
    return int(options.handler(options))


sys.exit(main())
