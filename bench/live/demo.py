"""Watch damond shrink a Redis in the guest, beside two other copies: make demo-live"""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from bench.live import meters, policies, trial
from bench.live.results import Plan
from bench.workloads import assets
from bench.workloads.instance import Instance
from testkit import guest
from testkit.guest.machine import Machine

PLAN = Plan("demo", {"redis-cron": ["none", "damos-15s", "damond-60%"]}, 1, 0, 300)
ROW_S = 30


def _rows(instances: list[Instance]) -> None:
    print("\nRedis with five timed jobs: memory, and pages that it waited for since the last row.")
    print("damond needs to see a job two or three times before it can prefetch for it.\n")
    titles = ("left alone", "DAMOS, idle for 15 s", "damond, --save 60%")
    print(" " * 6 + "".join(f"{title:>24}" for title in titles))
    start_s = time.monotonic()
    before = list(map(meters.swapins, instances))
    with ThreadPoolExecutor(len(instances)) as pool:
        for until_s in range(ROW_S, int(PLAN.duration_s) + 1, ROW_S):
            for playing in [pool.submit(one.play, start_s, until_s) for one in instances]:
                playing.result()
            after = list(map(meters.swapins, instances))
            cells = (
                f"{meters.memory_mib(one.cgroup):7.0f} MiB {new - old:6} pages"
                for one, old, new in zip(instances, before, after, strict=True)
            )
            print(f"{until_s:4} s" + "".join(cells))
            before = after


def show() -> int:
    copies = trial.load_copies(PLAN)
    agents = trial.Agents(PLAN, copies)
    _rows(list(copies.values()))
    agents.check()
    for words in (["status"], ["why", "--limit", "4"]):
        print(f"\n$ damond {' '.join(words)}")
        subprocess.run([policies.DAMOND, *words, "--socket", policies.DAMOND_SOCKET], check=True)
    agents.stop()
    intact = len({instance.checksum() for instance in copies.values()}) == 1
    print(f"\nThe three copies' data {'is the same' if intact else 'DIFFERS'}, by checksum.")
    return not intact


if __name__ == "__main__":
    if guest.inside():
        with trial.prepare_guest(PLAN):
            sys.exit(show())
    print(f"Booting a guest. The demonstration takes {PLAN.duration_s / 60:.0f} minutes.")
    assets.write_text()
    sys.exit(Machine(cpus=1).run(["python", "-m", "bench.live.demo"]))
