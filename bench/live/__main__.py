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

from bench.live import guests, results
from bench.live.results import USUAL_TIER, Plan
from bench.live.tiers import TIERS
from bench.workloads import services

RESULTS = Path(__file__).resolve().parents[1] / "results"
SIMULATED_MODEL = RESULTS.parents[1] / "build" / "simulated-model"
LARGE_MIB = 8192
LARGE_GUEST = threading.Lock()


def _model_that_saw_no_program() -> Path:
    """The embedded model was trained on these programs, so it would have an unfair start."""
    from models import recipe

    SIMULATED_MODEL.mkdir(parents=True, exist_ok=True)
    recipe.build(*map(recipe.program, recipe.CORPUS)).save(SIMULATED_MODEL)
    return SIMULATED_MODEL


def plans(options: argparse.Namespace) -> list[Plan]:
    """Check the choice, and build what it needs. Each guest runs all its seeds before the next."""
    named = [guest for word in options.guests for guest in guests.GROUPS.get(word, [word])]
    try:
        chosen = {guest: guests.policies(guest) for guest in named or guests.USUAL}
    except ValueError as error:
        sys.exit(str(error))
    if options.load and not options.load.is_file():
        sys.exit(f"--load: {options.load} is not a file")
    for policies in chosen.values():
        for name in list(filter(services.needs_load, policies)) if not options.load else []:
            if options.guests:
                sys.exit(f"{name} needs --load FILE. See docs/benchmarks-live.md.")
            print(f"Leaving out {name}, which needs --load FILE.")
            del policies[name]
    services.build({name for policies in chosen.values() for name in policies}, options.load)
    model = str((options.model or _model_that_saw_no_program()).resolve())

    def plan(guest: str, seed: int) -> Plan:
        warmup_s, measure_s = guests.TIMES_S.get(guest, guests.USUAL_TIMES_S)
        return Plan(
            guests.name(guest, seed),
            chosen[guest],
            seed,
            warmup_s if options.warmup is None else options.warmup,
            measure_s if options.measure is None else options.measure,
            model,
            guests.tier(guest),
            options.clock,
        )

    return [
        plan(guest, seed)
        for guest, policies in chosen.items()
        for seed in options.seeds
        if policies
    ]


def boot(plan: Plan, out: Path) -> int:
    tier = TIERS[plan.tier]
    memory_mib = tier.guest_mib(plan)
    # With two emulated cores, one spins whenever the host has taken the other off its CPU.
    machine = f"--cpus 1 --memory {memory_mib} --swap {2 * memory_mib + 2048}".split()
    # A counted second takes as long as the host needs for it.
    timeout_s = plan.duration_s * (1 if plan.clock == "real" else 10) + 900
    machine += ["--clock", plan.clock, "--timeout", str(timeout_s), "--output", str(out)]
    machine += tier.machine_options
    trial = ["-m", "bench.live", "--out", str(out), "trial", msgspec.json.encode(plan).decode()]
    guest = ["setpriv", "--pdeathsig", "TERM", sys.executable, "-m", "testkit.guest"]
    # Two large guests at once would need twice the memory.
    with LARGE_GUEST if memory_mib > LARGE_MIB else nullcontext():
        return subprocess.call([*guest, *machine, "--", "python", *trial])


def run(options: argparse.Namespace) -> int:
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
        sys.exit(f"No results in {options.out}. Run: python -m bench.live run")
    print(tables.render(trials))
    for tier, some in results.by_tier([t for t in trials if not tables.starved(t)]).items():
        curve.draw(some, options.out / ("live.svg" if tier == USUAL_TIER else f"live-{tier}.svg"))
    return 0


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.live")
    parser.add_argument("--out", type=Path, default=RESULTS, help="the folder of results")
    parser.add_argument(
        "--clock",
        choices=("real", "counted"),
        default="real",
        help="on a counted one, a busy host can't starve a guest; results go to OUT/counted",
    )
    commands = parser.add_subparsers(required=True)
    runner = commands.add_parser("run", help="measure")
    runner.set_defaults(handler=run)
    runner.add_argument(
        "guests",
        nargs="*",
        metavar="GUEST",
        help=f"{', '.join(guests.GUESTS)}; tiers, for {' '.join(guests.OTHER_TIERS)}; "
        "or [TIER:]WORKLOAD=POLICY,POLICY+WORKLOAD=POLICY; "
        f"default: {' '.join(guests.USUAL)}",
    )
    runner.add_argument("--load", type=Path, metavar="FILE", help="the cache trace, as .csv.zst")
    runner.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    runner.add_argument("--warmup", type=float, help="seconds; 300 in most guests")
    runner.add_argument("--measure", type=float, help="seconds; 180 in most guests")
    runner.add_argument("--model", type=Path, help="default: one trained on the simulator alone")
    runner.add_argument("--jobs", type=int, default=2, help="guests at once; each needs a core")
    reporter = commands.add_parser("report", help="print the tables and draw live.svg")
    reporter.set_defaults(handler=report)
    inner = commands.add_parser("trial")
    inner.set_defaults(handler=run_trial)
    inner.add_argument("plan")
    options = parser.parse_args()
    if options.clock != "real":
        options.out /= options.clock
    return int(options.handler(options))


sys.exit(main())
