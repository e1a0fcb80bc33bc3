"""Which workloads share a guest, and under which policies.

A guest is written as WORKLOAD=POLICY,POLICY+WORKLOAD=POLICY, after TIER: if that is not zswap.
"""

import re

from bench.live.results import EVICTED, USUAL_TIER, is_judged, setting
from bench.live.tiers import TIERS
from bench.workloads.services import EVERY_WORKLOAD

# Where jobs of many copies compete for one emulated core, damond misses ticks and prefetches come
# late. The corpus's workloads keep those of DAMOS and Senpai that made up their best peer when all
# of them ran.
GUESTS = {
    "trace": (
        "redis-trace=damond-40%,damond-default,damond-x7,damond-dry,senpai-default,senpai-x7"
    ),
    "jobs": "redis-trace-jobs=damond-40%,damond-default,damos-30s,senpai-default",
    "postgres": "postgres-reports=damond-60%,senpai",
    "postgres-default": "postgres-reports=damond-default,damond-dry,senpai-default",
    "gunicorn": "gunicorn-preload=damond-60%,damond-default,senpai-default",
    "recurring": "redis-cron=damond-60%,damos-10s,senpai+sqlite-reports=damond-60%,damos-30s",
    "runtimes": "jvm-tasks=damond-60%,damos-10s,damos-30s+node-zipf=damond-60%",
    "large": "node-large=damond-95%,damos-30s,damos-90s,senpai",
    "faults-redis": "faults:redis-cron=damond-60%,damos-10s",
    "faults-sqlite": "faults:sqlite-reports=damond-60%,damos-30s",
    "zram": "zram:redis-cron=damond-60%,damos-10s,damos-30s,senpai",
    "disk": "disk:redis-cron=damond-60%,damos-10s,damos-30s,senpai",
    "large-disk": "zswap-disk:node-large=damond-95%",
    "bursts": "disk:redis-bursts=damond-85%,evicted",
    "numa": "numa:scanner-cron=damond-60%,damos-5s,damos-20s",
}
OTHER_TIERS = [guest for guest, written in GUESTS.items() if ":" in written]
USUAL = [guest for guest in GUESTS if guest not in ("large", *OTHER_TIERS)]
GROUPS = {"tiers": OTHER_TIERS}
USUAL_TIMES_S = (300, 180)
"""To warm up, and to measure."""
# One has no periods to learn, and few jobs to measure. The other has 2 GiB to write first.
TIMES_S = {"bursts": (150, 360), "large-disk": (540, 180)}
_BUDGET = r"(default|x\d+(\.\d+)?)"
_POLICY = re.compile(rf"damos-\d+s|senpai(-{_BUDGET})?|damond-(\d+%|dry|{_BUDGET})|{EVICTED}")


def tier(guest: str) -> str:
    found = GUESTS.get(guest, guest).rpartition(":")[0] or USUAL_TIER
    if found not in TIERS:
        raise ValueError(f"{found!r} is not a tier ({', '.join(TIERS)})")
    return found


def policies(guest: str) -> dict[str, list[str]]:
    """By workload, with a copy that is left alone and a follower for each of damond's."""
    found, on = {}, TIERS[tier(guest)]
    for part in GUESTS.get(guest, guest).rpartition(":")[2].split("+"):
        workload, _, listed = part.partition("=")
        if workload not in EVERY_WORKLOAD:
            raise ValueError(
                f"{workload!r} is neither a guest ({', '.join(GUESTS)}) "
                f"nor a workload ({', '.join(EVERY_WORKLOAD)})"
            )
        chosen = list(dict.fromkeys(listed.split(",")))
        if not all(map(_POLICY.fullmatch, chosen)):
            raise ValueError(
                f"{part!r} needs policies such as damond-40%, damond-default, damond-x7, "
                "damond-dry, senpai, senpai-default, senpai-x7 or damos-30s"
            )
        if EVICTED in chosen and not on.has_disk:
            raise ValueError(f"{part!r} needs a tier with a disk, as in disk:{part}")
        if tier(guest) == "numa" and not EVERY_WORKLOAD[workload].program.slow_reads:
            raise ValueError(f"{workload} can't count its reads from a slow node. Use scanner-cron")
        # Beside an evicted copy, the question is the jobs' time and not the memory.
        leaders = [] if EVICTED in chosen else filter(is_judged, chosen)
        found[workload] = ["none", *chosen, *(f"{on.follower}-{setting(one)}" for one in leaders)]
    return found


def name(guest: str, seed: int) -> str:
    """The same guest and seed always write the same file, so a rerun replaces its result."""
    return f"live-{re.sub(r'[=,+:]', '_', guest).replace('%', '')}-seed{seed}"
