"""One pass over a trace gives all that training and explaining need, in bounded memory."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from damond_policy.arrays import Floats, Ints
from damond_policy.cells import Cells
from damond_policy.errors import InputError
from damond_policy.observation import Observation
from damond_policy.predict.features import Features
from damond_policy.training.behaviour import Behaviours
from damond_policy.training.dataset import LabelledRows, Sampler, any_horizon
from damond_policy.training.fingerprint import Fingerprint
from damond_policy.training.tail import Tail

MAX_TAIL_BYTES = 128 << 20
MAX_TARGETS = 256
MAX_CELLS = 1 << 17
"""Of all the targets of one trace together, since each keeps a history until the trace ends."""


@dataclass(frozen=True)
class WorkloadRows(LabelledRows):
    """Rows of one or more workloads."""

    behaviour: Ints
    """An index into `behaviour.BEHAVIOURS`."""
    period_s: Floats
    workload: Ints


@dataclass(frozen=True)
class Moment:
    """The features of every cell at one tick."""

    time_s: float
    cells: Cells
    features: Floats


@dataclass(frozen=True)
class Workload:
    """One target of one trace."""

    name: str
    source: str
    """The target's own name."""
    rows: WorkloadRows
    duration_s: float
    end_s: float
    """On the target's clock, which in a later part of a recording doesn't begin at 0."""
    fingerprint: Fingerprint
    tail: Tail
    moment: Moment | None


@dataclass(frozen=True)
class Sampling:
    """What to take from the traces."""

    horizon_s: float = 10.0
    max_rows: int = 200_000
    seed: int = 0
    for_training: bool = True
    """Half of the rows then have other horizons, and the last ticks are kept for replay."""
    moment_s: float | None = None


class _Reader(Sampler):
    _COLUMNS = Sampler._COLUMNS | {"behaviour": np.int8, "period_s": np.float32}

    def __init__(self, sampling: Sampling) -> None:
        super().__init__(sampling.max_rows, sampling.seed, sampling.horizon_s)
        self._sampling = sampling
        self._behaviours, self._fingerprint = Behaviours(), Fingerprint()
        self._moment: Moment | None = None
        self._start_s: float | None = None
        self.tail = Tail(MAX_TAIL_BYTES)

    def _observe(self, observation: Observation) -> Ints | None:
        origin = super()._observe(observation)
        history, sampling = self._history, self._sampling
        if self._start_s is None:
            self._start_s = max(observation.time_s - observation.covered_s, 0)
        if origin is not None:
            self._behaviours.regrid(origin)
        self._behaviours.observe(history.time_s, history.tick_s, history.cells, history.active)
        self._fingerprint.add(observation)
        if sampling.for_training:
            self.tail.add(observation)
        due = sampling.moment_s is not None and history.time_s >= sampling.moment_s
        if due and not self._moment:
            features = Features(history).rows(sampling.horizon_s)
            self._moment = Moment(history.time_s, history.cells, features)
        return origin

    def _horizons(self, count: int) -> float | Floats:
        chosen_s = self._sampling.horizon_s
        if not self._sampling.for_training:
            return chosen_s
        return np.where(self._rng.random(count) < 0.5, chosen_s, any_horizon(self._rng, count))

    def _describe(self, cells: Ints) -> dict[str, np.ndarray | float]:
        behaviour, period_s = self._behaviours.of(cells)
        return {**super()._describe(cells), "behaviour": behaviour, "period_s": period_s}

    def workload(self, name: str, source: str) -> Workload:
        columns = self._columns(WorkloadRows)
        rows = WorkloadRows(**columns, workload=np.zeros(len(columns["hot"]), np.int32))
        times_s = self._history.time_s - (self._start_s or 0), self._history.time_s
        return Workload(name, source, rows, *times_s, self._fingerprint, self.tail, self._moment)


def collect(
    name: str, ticks: Iterable[tuple[str, Observation]], sampling: Sampling, traces: int = 1
) -> list[Workload]:
    """A workload for each source in `ticks`. They share one of `traces` parts of the memory."""
    readers: dict[str, _Reader] = {}
    cells: dict[str, int] = {}
    for source, observation in ticks:
        if cells.get(source) != len(observation.cells):
            cells[source] = len(observation.cells)
            if len(cells) > MAX_TARGETS or sum(cells.values()) > MAX_CELLS:
                raise InputError(
                    f"{name} has more than the limit of {MAX_TARGETS} targets or "
                    f"{MAX_CELLS:,} cells. Record fewer targets in each file."
                )
        if source not in readers:
            readers[source] = _Reader(sampling)
            parts = traces * len(readers)
            for reader in readers.values():
                reader.max_rows = max(sampling.max_rows // parts, 1)
                reader.tail.max_bytes = MAX_TAIL_BYTES // parts
                reader.thin()
                reader.tail.trim()
        readers[source].add(observation)
    several = len(readers) > 1
    return [r.workload(f"{name}: {own}" if several else name, own) for own, r in readers.items()]


def pooled(workloads: Sequence[Workload]) -> WorkloadRows:
    """The rows of all `workloads`, each marked with its workload's index."""
    return WorkloadRows.join(
        [replace(w.rows, workload=w.rows.workload + i) for i, w in enumerate(workloads)]
    )
