"""Labelled rows from a stream of observations, made by the daemon's own feature code."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from typing import ClassVar, Self

import numpy as np
from numpy.typing import DTypeLike

from damond_policy.arrays import Bools, Floats, Ints
from damond_policy.observation import Observation
from damond_policy.predict.features import COLUMN, FEATURES, Features
from damond_policy.predict.history import History
from damond_policy.settings import MAX_HORIZON_S, MIN_HORIZON_S

_MIN_TICK_SHARE = 0.03


@dataclass(frozen=True)
class LabelledRows:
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
        return self.horizon_s == np.float32(horizon_s)

    def at_most(self, count: int, seed: int = 0) -> Self:
        """An even draw from the rows, in their order."""
        if len(self) <= count:
            return self
        return self[np.sort(np.random.default_rng(seed).choice(len(self), count, replace=False))]

    def __getitem__(self, index: Bools | Ints | slice) -> Self:
        return type(self)(*(getattr(self, field.name)[index] for field in fields(self)))

    @classmethod
    def join(cls, parts: Sequence[LabelledRows]) -> Self:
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

    _COLUMNS: ClassVar[dict[str, DTypeLike]] = {
        "features": (np.float32, len(FEATURES)),
        **dict.fromkeys(("time_s", "next_access_s", "watched_s"), np.float64),
        **dict.fromkeys(("space", "start", "end", "cell"), np.int64),
        "horizon_s": np.float32,
        "watched": bool,
    }

    def __init__(self, max_rows: int, seed: int, horizon_s: float | None, share: float = 1) -> None:
        """With no `horizon_s`, each row draws its own. `share` is the rate to begin with."""
        self.max_rows, self._horizon_s, self._share = max_rows, horizon_s, share
        self._rng = np.random.default_rng(seed)
        self._history = History()
        self._count = 0
        # An array for each column, since labelling reads a few columns of many rows at every tick.
        self._table = {name: np.zeros(0, dtype) for name, dtype in self._COLUMNS.items()}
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

    def rows(self) -> LabelledRows:
        """Up to `max_rows` rows in time order: those whose whole horizon has been watched."""
        return LabelledRows(**self._columns(LabelledRows))

    def _columns(self, kind: type[LabelledRows]) -> dict[str, np.ndarray]:
        """The fields of `kind` that the table holds, and the label."""
        table = self._table
        usable = np.flatnonzero(table["watched"][: self._count])
        if len(usable) > self.max_rows:
            usable = np.sort(self._rng.choice(usable, self.max_rows, replace=False))
        columns = {f.name: table[f.name][usable] for f in fields(kind) if f.name in table}
        return {"hot": columns["next_access_s"] <= table["horizon_s"][usable], **columns}

    def _observe(self, observation: Observation) -> Ints | None:
        origin = self._history.observe(observation)
        if origin is not None:
            self._follow(origin)
        return origin

    def _horizons(self, count: int) -> float | Floats:
        return self._horizon_s or any_horizon(self._rng, count)

    def _describe(self, cells: Ints) -> dict[str, np.ndarray | float]:
        """A value for each of `_COLUMNS`, for new rows of `cells`."""
        history = self._history
        features = Features(history).rows(self._horizons(len(cells)), cells)
        return {
            "features": features,
            "time_s": history.time_s,
            "next_access_s": np.inf,
            "watched_s": history.watched_s[cells],
            **{name: getattr(history.cells, name)[cells] for name in ("space", "start", "end")},
            "cell": cells,
            "horizon_s": features[:, COLUMN["horizon"]],
            "watched": False,
        }

    def _draw(self, cells: Ints) -> None:
        table, first = self._table, self._count
        self._count += len(cells)
        for name, values in self._describe(cells).items():
            if self._count > len(table[name]):
                spare = np.zeros(len(cells) + first // 2, self._COLUMNS[name])
                table[name] = np.concatenate([table[name][:first], spare])
            table[name][first : self._count] = values
        drawn = np.arange(first, self._count)
        self._waiting, self._open = np.append(self._waiting, drawn), np.append(self._open, drawn)

    def _label(self) -> None:
        history, table = self._history, self._table
        accessed = history.active[table["cell"][self._waiting]]
        rows, self._waiting = self._waiting[accessed], self._waiting[~accessed]
        table["next_access_s"][rows] = history.time_s - table["time_s"][rows]

        age_s = history.time_s - table["time_s"][self._open]
        ended = age_s >= table["horizon_s"][self._open]
        rows, self._open = self._open[ended], self._open[~ended]
        cells, watched_s = table["cell"][rows], table["watched_s"][rows]
        table["watched"][rows] = history.can_label(cells, watched_s, age_s[ended])
        if history.windows.ticks % 256 == 0:
            # Stop waiting for accesses that are too far off to matter, so a tick's cost is bounded.
            recent = history.time_s - table["time_s"][self._waiting] <= 2 * MAX_HORIZON_S
            self._waiting = self._waiting[recent]

    def _follow(self, origin: Ints) -> None:
        """Point pending rows at their cells' heirs, by `Cells.origins`, or else drop them."""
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
        count = int(kept.sum())
        for column in self._table.values():
            column[:count] = column[: self._count][kept]
        self._count = count


def sample(
    observations: Iterable[Observation],
    max_rows: int,
    seed: int = 0,
    horizon_s: float | None = None,
    share: float = 1,
) -> LabelledRows:
    """Labelled rows from one target's observations; see `Sampler`."""
    sampler = Sampler(max_rows, seed, horizon_s, share)
    for observation in observations:
        sampler.add(observation)
    return sampler.rows()
