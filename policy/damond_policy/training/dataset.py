"""Labelled rows from a stream of observations, made by the daemon's own feature code."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from damond_policy.arrays import Bools, Floats, Ints
from damond_policy.features import COLUMN, FEATURES, Features
from damond_policy.history import History
from damond_policy.observation import Observation
from damond_policy.settings import MAX_HORIZON_S, MIN_HORIZON_S

_MIN_WATCHED_SHARE = 0.7
"""A cell that stayed idle is labelled cold only if this much of its horizon was watched."""
_MIN_TICK_SHARE = 0.03


@dataclass(frozen=True)
class Rows:
    """Feature rows, with where they came from and what happened next."""

    features: Floats
    hot: Bools
    """The label: whether the cell was accessed within the row's horizon."""
    time_s: Floats
    space: Ints
    start: Ints
    end: Ints
    next_access_s: Floats
    """Time to the cell's next access; infinite if none was seen."""

    def __len__(self) -> int:
        return len(self.hot)

    @property
    def horizon_s(self) -> Floats:
        return self.features[:, COLUMN["horizon"]]

    def at_horizon(self, horizon_s: float) -> Bools:
        """Which rows look exactly this far ahead."""
        matches: Bools = self.horizon_s == np.float32(horizon_s)
        return matches

    def at_most(self, count: int, seed: int = 0) -> Self:
        """An even draw from the rows, in their order."""
        if len(self) <= count:
            return self
        return self[np.sort(np.random.default_rng(seed).choice(len(self), count, replace=False))]

    def __getitem__(self, index: Bools | Ints | slice) -> Self:
        return type(self)(*(getattr(self, field.name)[index] for field in fields(self)))

    @classmethod
    def join(cls, parts: Sequence["Rows"]) -> Self:
        """The rows of one or more parts, in order."""
        return cls(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(cls)))


def any_horizon(rng: np.random.Generator, count: int) -> Floats:
    """Horizons for a model that serves them all. Half are short, as most decisions are."""
    longest = np.where(rng.random(count) < 0.5, 15, MAX_HORIZON_S)
    return np.exp(rng.uniform(np.log(MIN_HORIZON_S), np.log(longest))).astype(np.float32)


class Sampler:
    """Draws rows evenly from one target's observations, and labels them as the future arrives.

    It holds at most about twice `max_rows`: when full, it drops half and halves its rate.
    """

    _MORE_COLUMNS: tuple[tuple[str, type], ...] = ()

    def __init__(self, max_rows: int, seed: int, horizon_s: float | None, share: float = 1) -> None:
        """With no `horizon_s`, each row draws its own. `share` is the rate to begin with."""
        self.max_rows, self._horizon_s, self._share = max_rows, horizon_s, share
        self._rng = np.random.default_rng(seed)
        self._history = History()
        self._count = 0
        self._table = np.zeros(
            0,
            [
                ("features", np.float32, len(FEATURES)),
                *((name, np.float64) for name in ("time_s", "next_access_s", "watched_s")),
                *((name, np.int64) for name in ("space", "start", "end", "cell")),
                ("watched", bool),
                *self._MORE_COLUMNS,
            ],
        )
        # Rows that wait for an access, and those among all rows that wait for their horizon's end.
        self._waiting = self._open = np.zeros(0, int)

    def add(self, observation: Observation) -> None:
        """Take in one tick."""
        self._observe(observation)
        self._label()
        # Features cost nearly as much for one cell as for all, so a low rate skips whole ticks.
        tick_chance = min(1.0, self._share / _MIN_TICK_SHARE)
        if self._rng.random() < tick_chance:
            drawn = self._rng.random(len(observation.cells)) < self._share / tick_chance
            if drawn.any():
                self._draw(np.flatnonzero(drawn))
        self.thin()

    def thin(self) -> None:
        """Drop rows until they fit `max_rows`, which may have been lowered."""
        while self._count > 2 * self.max_rows:
            self._share /= 2
            self._keep(self._rng.random(self._count) < 0.5)

    def rows(self) -> Rows:
        """Up to `max_rows` rows in time order: those whose whole horizon has been watched."""
        return Rows(**self._columns())

    def _columns(self) -> dict[str, np.ndarray]:
        table = self._table[: self._count]
        usable = np.flatnonzero(table["watched"])
        if len(usable) > self.max_rows:
            usable = np.sort(self._rng.choice(usable, self.max_rows, replace=False))
        names = [*Rows.__annotations__, *(name for name, _ in self._MORE_COLUMNS)]
        columns = {name: table[name][usable] for name in names if name != "hot"}
        horizon_s = columns["features"][:, COLUMN["horizon"]]
        return {"hot": columns["next_access_s"] <= horizon_s, **columns}

    def _observe(self, observation: Observation) -> Ints | None:
        origin = self._history.observe(observation)
        if origin is not None:
            self._follow(origin)
        return origin

    def _horizons(self, count: int) -> float | Floats:
        return self._horizon_s or any_horizon(self._rng, count)

    def _draw(self, cells: Ints) -> np.ndarray:
        history, first = self._history, self._count
        self._count += len(cells)
        if self._count > len(self._table):
            self._table = np.resize(self._table[:first], self._count + self._count // 4)
        new = self._table[first : self._count]
        new["features"] = Features(history).rows(self._horizons(len(cells)), cells)
        new["time_s"], new["next_access_s"], new["watched"] = history.time_s, np.inf, False
        new["watched_s"], new["cell"] = history.watched_s[cells], cells
        for name in ("space", "start", "end"):
            new[name] = getattr(history.cells, name)[cells]
        drawn = np.arange(first, self._count)
        self._waiting, self._open = np.append(self._waiting, drawn), np.append(self._open, drawn)
        return new

    def _label(self) -> None:
        history, table = self._history, self._table
        accessed = history.active[table["cell"][self._waiting]]
        rows, self._waiting = self._waiting[accessed], self._waiting[~accessed]
        table["next_access_s"][rows] = history.time_s - table["time_s"][rows]

        horizon_s = table["features"][self._open, COLUMN["horizon"]]
        age_s = history.time_s - table["time_s"][self._open]
        ended = age_s >= horizon_s
        rows, self._open = self._open[ended], self._open[~ended]
        watched_s = history.watched_s[table["cell"][rows]] - table["watched_s"][rows]
        table["watched"][rows] = watched_s >= _MIN_WATCHED_SHARE * age_s[ended]
        if history.windows.ticks % 256 == 0:
            # Stop waiting for accesses that are too far off to matter, so a tick's cost is bounded.
            recent = history.time_s - table["time_s"][self._waiting] <= 2 * MAX_HORIZON_S
            self._waiting = self._waiting[recent]

    def _follow(self, origin: Ints) -> None:
        """Point pending rows at their cells' heirs. Rows of cells that are gone stay unlabelled."""
        cell = self._table["cell"]
        pending = np.union1d(self._waiting, self._open)
        heir = np.full(max(origin.max(initial=0), cell[pending].max(initial=0)) + 1, -1)
        heir[origin[origin >= 0]] = np.flatnonzero(origin >= 0)
        cell[pending] = heir[cell[pending]]
        self._waiting = self._waiting[cell[self._waiting] >= 0]
        self._open = self._open[cell[self._open] >= 0]

    def _keep(self, kept: Bools) -> None:
        position = kept.cumsum() - 1
        self._waiting = position[self._waiting[kept[self._waiting]]]
        self._open = position[self._open[kept[self._open]]]
        self._table = self._table[: self._count][kept]
        self._count = len(self._table)


def sample(
    observations: Iterable[Observation],
    max_rows: int,
    seed: int = 0,
    horizon_s: float | None = None,
    share: float = 1,
) -> Rows:
    """Labelled rows from one target's observations; see `Sampler`."""
    sampler = Sampler(max_rows, seed, horizon_s, share)
    for observation in observations:
        sampler.add(observation)
    return sampler.rows()
