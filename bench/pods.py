"""Following a node's pods, through the real client and a mock API server."""

import json
import threading
import time
import timeit
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from bench.table import Row
from damond.kernel import cgroups
from testkit.pods import Node

PODS, NEWCOMERS = 110, 10
_ASKING = {"damond/enabled": "true", "damond/stall_budget": "0.05%"}


def _spent_s(node: Node, count: int) -> tuple[float, float]:
    """Once there are so many pods: the watching thread's CPU time so far, and the loop's now."""
    node.until(lambda: len(node.provider.pods.containers) == count)
    watching = next(each.ident for each in threading.enumerate() if each.name == "pods")
    loop_s = timeit.timeit(node.targets, timer=time.thread_time, number=1)
    return time.clock_gettime(time.pthread_getcpuclockid(watching or 0)), loop_s


def _costs_s(folder: Path, count: int) -> list[float]:
    cgroups.ROOT = folder / str(count)
    with Node(folder).serving() as node:
        node.pods = {str(n): node.pod(f"pod-{n}", _ASKING) for n in range(count)}
        parse = partial(json.loads, json.dumps(list(node.pods.values())))
        peer_s = min(timeit.repeat(parse, timer=time.process_time, number=1))
        node.start()
        listed_s, first_s = _spent_s(node, count)
        for number in range(1, NEWCOMERS + 1):
            node.add(f"new-{number}", _ASKING)
            watched_s, later_s = _spent_s(node, count + number)
    return [peer_s, listed_s, first_s, (watched_s - listed_s) / NEWCOMERS, later_s]


def pods(folder: Path) -> Iterator[Row]:
    """Following pods

    110 pods that opt in, on a mock API server, in times `json.loads` of their list. Reading
    includes finding their cgroups, and only making targets takes the loop's time.
    """
    yield "Step", "Times `json.loads`", "Time at 10x"
    (peer_s, *usual), (_, *large) = (_costs_s(folder, count) for count in (PODS, 10 * PODS))
    steps = "Reading the list", "Making its targets", "Reading a new pod", "Making its target"
    for step, usual_s, large_s in zip(steps, usual, large, strict=True):
        yield step, usual_s / peer_s, large_s / usual_s
