"""A workload's whole life as data: the commands that load it, and what it is asked when."""

import random
from collections.abc import Callable
from dataclasses import dataclass

RECORDS_PER_MIB = 256
BATCHES_PER_S = 2
REQUEST = "request"

Command = str | Callable[[int], str]
"""A line for the program, or a function from the number of the run to that line."""


@dataclass(frozen=True, order=True)
class Step:
    at_s: float
    kind: str
    command: str


class Script:
    """The same seed, scale and duration always give the same steps."""

    def __init__(self, name: str, seed: int, scale: float, duration_s: float) -> None:
        self.seed = seed
        self.random = random.Random(f"{name} {seed}")
        self.scale = scale
        self.duration_s = duration_s
        self.change_s = 0.55 * duration_s
        self.setup: list[str] = []
        self.steps: list[Step] = []
        self.pgbench = False
        """Whether pgbench sends the requests, beside the steps."""

    def mib(self, size_mib: float) -> int:
        return max(1, round(size_mib * self.scale))

    def records(self, size_mib: float) -> int:
        return self.mib(size_mib) * RECORDS_PER_MIB

    def nonce(self) -> int:
        return self.random.randrange(1, 1 << 30)

    def about(self, period_s: float) -> float:
        """Periods differ between seeds, so that no policy's setting suits them by luck."""
        return period_s * self.random.uniform(0.85, 1.15)

    def at(self, time_s: float, kind: str, command: str) -> None:
        if 0 <= time_s < self.duration_s:
            self.steps.append(Step(time_s, kind, command))

    def times(
        self,
        period_s: float,
        *,
        jitter_s: float = 0,
        drift: float = 0,
        start_s: float = 0,
        stop_s: float | None = None,
    ) -> list[float]:
        """A timer that fires up to `jitter_s` late, and whose period grows by `drift` a run."""
        period_s = self.about(period_s)
        due_s = start_s + self.random.uniform(0, period_s)
        times = []
        while due_s < (stop_s or self.duration_s):
            times.append(due_s + self.random.uniform(0, jitter_s))
            due_s += period_s
            period_s *= 1 + drift
        return times

    def random_times(self, mean_gap_s: float) -> list[float]:
        """Poisson arrivals, whose past says nothing about the next one."""
        times = [self.random.expovariate(1 / mean_gap_s)]
        while times[-1] < self.duration_s:
            times.append(times[-1] + self.random.expovariate(1 / mean_gap_s))
        return times[:-1]

    def run(self, kind: str, times: list[float], command: Command) -> None:
        for number, time_s in enumerate(times):
            self.at(time_s, kind, command if isinstance(command, str) else command(number))

    def requests(self, command: Command) -> None:
        """Batches of client requests, at a steady rate."""
        slots = range(int(self.duration_s * BATCHES_PER_S))
        times = [(slot + self.random.random()) / BATCHES_PER_S for slot in slots]
        self.run(REQUEST, times, command)
