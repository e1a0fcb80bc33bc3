"""Which workloads share a guest, and under which policies.

A guest is written as WORKLOAD=POLICY,POLICY+WORKLOAD=POLICY.
"""

import re

from bench.live.results import is_judged, setting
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
}
USUAL = [guest for guest in GUESTS if guest != "large"]
_BUDGET = r"(default|x\d+(\.\d+)?)"
_POLICY = re.compile(rf"damos-\d+s|senpai(-{_BUDGET})?|damond-(\d+%|dry|{_BUDGET})")


def policies(guest: str) -> dict[str, list[str]]:
    """By workload, with a copy that is left alone and a `memory.high` peer for each of damond's."""
    found = {}
    for part in GUESTS.get(guest, guest).split("+"):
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
        followers = [f"memory-high-{setting(policy)}" for policy in chosen if is_judged(policy)]
        found[workload] = ["none", *chosen, *followers]
    return found


def name(guest: str, seed: int) -> str:
    """The same guest and seed always write the same file, so a rerun replaces its result."""
    return f"live-{re.sub(r'[=,+]', '_', guest).replace('%', '')}-seed{seed}"
