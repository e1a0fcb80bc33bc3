"""The model's inputs. Each is declared once: name, unit, meaning, wording and computation."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from damond_policy.arrays import Floats, Ints
from damond_policy.history import GROUP_REACH, History, around
from damond_policy.rhythm import LONG_AGO_S, NEVER_S

_WIDE_REACH = 8
_CREDIBLE = 0.25
"""A rhythm with less confidence than this doesn't set `until_next`."""


class View:
    """A history as the features see it, with the terms that several of them share."""

    def __init__(self, history: History) -> None:
        self.history = history
        self.count = len(history.cells)

    @cached_property
    def until_due_s(self) -> Floats:
        return np.asarray(self.history.rhythms.due_s - self.history.time_s, np.float32)

    @cached_property
    def next_rhythm(self) -> tuple[Floats, Floats, Floats]:
        """Time to go, period and evidence of the credible rhythm that is due first."""
        rhythms = self.history.rhythms
        until_s = np.where(rhythms.confidence >= _CREDIBLE, self.until_due_s, np.float32(NEVER_S))
        # The cell's own rhythms, and then its group's if it has none.
        until_s = until_s.reshape(len(until_s), 2, self.count)
        soonest_s = until_s.min(axis=0)
        of_group = soonest_s[0] >= NEVER_S
        until_next_s = np.where(of_group, soonest_s[1], soonest_s[0])
        known = np.flatnonzero(until_next_s < NEVER_S)
        column = known + of_group[known] * self.count
        slot = until_s.reshape(len(until_s), -1)[:, column].argmin(axis=0)
        period_s, evidence = np.zeros((2, self.count), np.float32)
        period_s[known] = rhythms.period_s[slot, column]
        evidence[known] = rhythms.evidence[slot, column]
        return until_next_s, period_s, evidence

    @cached_property
    def stray_rate(self) -> Floats:
        """Of the cells, and of their groups."""
        history = self.history
        watched_s = np.concatenate([history.watched_s, history.watched_s])
        return history.rhythms.stray_rate(history.time_s, slice(None), watched_s).reshape(2, -1)

    @cached_property
    def neighbors_stray_rate(self) -> Floats:
        return around(self.stray_rate[0], GROUP_REACH) / (2 * GROUP_REACH + 1)

    @cached_property
    def silence(self) -> Floats:
        return np.asarray(self.stray_rate[0] * self.history.idle_s, np.float32)

    @cached_property
    def persistence(self) -> Floats:
        """The chance that old rates still hold. A silence that they can't explain says not."""
        chance: Floats = 0.05 + 0.95 / (1 + 0.03 * np.exp(self.silence.clip(max=20)))
        return chance

    @cached_property
    def pooled_stray_rate(self) -> Floats:
        """A cell has few strays to go by, so its neighbours' count too, and so does ignorance."""
        unknown = 0.1 / (self.history.watched_s + 10)
        pooled = 0.65 * self.stray_rate[0] + 0.35 * self.neighbors_stray_rate
        rate: Floats = pooled * self.persistence + unknown
        return rate

    @cached_property
    def joins_share(self) -> Floats:
        """How often a cell takes part in its group's bursts."""
        share: Floats = (self.history.joined_bursts + 0.3) / (self.history.group_bursts + 0.5)
        return share.clip(max=1)

    @cached_property
    def use_rate(self) -> Floats:
        rate: Floats = self.persistence * self.history.fading_use / (self.history.fading_time_s + 1)
        return rate

    @cached_property
    def mean_5(self) -> Floats:
        return self.history.windows.mean(5)

    @cached_property
    def since_burst_s(self) -> Floats:
        history = self.history
        never = history.burst_s == LONG_AGO_S
        return np.where(never, history.idle_s, history.time_s - history.burst_s)


class Outlook:
    """Some cells of a view, looking one horizon ahead."""

    def __init__(self, view: View, cells: Ints | slice, horizon_s: float | Floats) -> None:
        self.view, self.history, self.cells, self.horizon_s = view, view.history, cells, horizon_s

    @cached_property
    def rhythm_chances(self) -> Floats:
        """Of the cells, and of their groups."""
        columns, horizon_s = self.cells, self.horizon_s
        if not isinstance(columns, slice):
            columns = np.concatenate([columns, columns + self.view.count])
        if isinstance(horizon_s, np.ndarray):
            horizon_s = np.concatenate([horizon_s, horizon_s])
        until_s = self.view.until_due_s[:, columns]
        chances = self.history.rhythms.chances(until_s, columns, horizon_s)
        own_and_group: Floats = 1 - (1 - chances).prod(axis=0).reshape(2, -1)
        return own_and_group

    def burst_chance(self) -> Floats:
        own, group = self.rhythm_chances
        timed = np.maximum(own, group * self.view.joins_share[self.cells])
        chance: Floats = 1 - (1 - timed) * np.exp(-self.expected(self.view.pooled_stray_rate))
        return chance

    def expected(self, rate: Floats) -> Floats:
        return rate[self.cells] * self.horizon_s

    def in_horizons(self, time_s: Floats) -> Floats:
        return time_s[self.cells] / self.horizon_s

    def gap_due(self) -> Floats:
        median_s = self.history.gap_median_s[self.cells]
        ahead_s = self.view.since_burst_s[self.cells] + self.horizon_s - median_s
        due = ahead_s / (self.history.gap_spread_s[self.cells] + 1 + 0.05 * median_s)
        return np.where(median_s > 0, due, -NEVER_S)

    def sweep_due(self) -> Floats:
        until_s = self.history.sweep_due_s[self.cells] - self.history.time_s
        return np.where(until_s > -3 * self.history.tick_s, until_s / self.horizon_s, NEVER_S)


@dataclass(frozen=True)
class Feature:
    """One input of the model. It has one of the two computations."""

    name: str
    unit: str
    meaning: str
    wording: str
    """How a decision's reason puts a value."""
    of_past: Callable[[View], Floats] | None = None
    of_outlook: Callable[[Outlook], Floats | float] | None = None


def _phase(view: View) -> Floats:
    pause_s = view.history.pause_s
    return np.where(pause_s > 0, view.history.idle_s / np.maximum(pause_s, 1e-3), 0)


FEATURES = (
    Feature(
        "accesses_t",
        "samples",
        "Samples that found the cell accessed in the last tick.",
        "{:.2g} accesses in the last tick",
        lambda v: v.history.accesses,
    ),
    Feature(
        "mean_5",
        "samples",
        "The mean of `accesses_t` over 5 ticks.",
        "{:.2g} accesses a tick over 5 ticks",
        lambda v: v.mean_5,
    ),
    Feature(
        "mean_20",
        "samples",
        "The mean of `accesses_t` over 20 ticks.",
        "{:.2g} accesses a tick over 20 ticks",
        lambda v: v.history.windows.mean(20),
    ),
    Feature(
        "mean_100",
        "samples",
        "The mean of `accesses_t` over 100 ticks.",
        "{:.2g} accesses a tick over 100 ticks",
        lambda v: v.history.windows.mean(100),
    ),
    Feature(
        "frac_active_20",
        "share",
        "The share of the last 20 ticks with an access.",
        "active in {:.0%} of the last 20 ticks",
        lambda v: v.history.windows.active_share(20),
    ),
    Feature(
        "since_last",
        "s",
        "Watched time since the last access.",
        "idle for {:.0f} s",
        lambda v: v.history.idle_s,
    ),
    Feature(
        "est_period",
        "s",
        "The usual pause from the end of a burst to the next; 0 before the second burst.",
        "usually pauses for {:.0f} s",
        lambda v: v.history.pause_s,
    ),
    Feature(
        "phase",
        "ratio",
        "`since_last` over `est_period`; 0 before the second burst.",
        "{:.0%} through its usual pause",
        _phase,
    ),
    Feature(
        "neighbors_mean_5",
        "samples",
        "The mean of `mean_5` in the two adjacent cells.",
        "neighbours had {:.2g} accesses a tick",
        lambda v: np.maximum(around(v.mean_5, 1) - v.mean_5, 0) / 2,
    ),
    Feature(
        "until_next",
        "s",
        "Time to the next expected burst; negative when it is late, 1e6 when none is expected.",
        "next burst expected in {:.0f} s",
        lambda v: v.next_rhythm[0],
    ),
    Feature(
        "period",
        "s",
        "The period of the rhythm behind `until_next`; 0 without one.",
        "period {:.0f} s",
        lambda v: v.next_rhythm[1],
    ),
    Feature(
        "rhythm_evidence",
        "log-odds",
        "How well that rhythm has held, against chance.",
        "evidence of {:.1f} for its rhythm",
        lambda v: v.next_rhythm[2],
    ),
    Feature(
        "since_burst",
        "s",
        "Time since the last burst began.",
        "last burst began {:.0f} s ago",
        lambda v: v.since_burst_s,
    ),
    Feature(
        "gap_median",
        "s",
        "The median of the last four gaps from burst start to burst start.",
        "bursts about {:.0f} s apart",
        lambda v: v.history.gap_median_s,
    ),
    Feature(
        "gap_spread",
        "s",
        "The longest of those gaps less the shortest.",
        "gaps between bursts vary by {:.0f} s",
        lambda v: v.history.gap_spread_s,
    ),
    Feature(
        "silence",
        "bursts",
        "Unexplained bursts that their usual rate would have brought during `since_last`.",
        "{:.1f} irregular bursts overdue",
        lambda v: v.silence,
    ),
    Feature(
        "nearby_active",
        "cells",
        f"Cells accessed in the last tick, up to {_WIDE_REACH} cells away.",
        "{:.0f} nearby cells just accessed",
        lambda v: around(v.history.active, _WIDE_REACH),
    ),
    Feature(
        "horizon",
        "s",
        "The horizon H.",
        "looking {:.0f} s ahead",
        of_outlook=lambda o: o.horizon_s,
    ),
    Feature(
        "next_in_horizons",
        "horizons",
        "`until_next` over H.",
        "next burst {:.2g} horizons away",
        of_outlook=lambda o: o.in_horizons(o.view.next_rhythm[0]),
    ),
    Feature(
        "idle_in_horizons",
        "horizons",
        "`since_last` over H.",
        "idle for {:.1f} horizons",
        of_outlook=lambda o: o.in_horizons(o.history.idle_s),
    ),
    Feature(
        "rhythm_chance",
        "probability",
        "The chance that any of the cell's rhythms brings a burst within H.",
        "one of its rhythms may bring a burst",
        of_outlook=lambda o: o.rhythm_chances[0],
    ),
    Feature(
        "group_chance",
        "probability",
        "The same for bursts that the cell's neighbours have together.",
        "its neighbours' rhythm may bring a burst",
        of_outlook=lambda o: o.rhythm_chances[1],
    ),
    Feature(
        "burst_chance",
        "probability",
        "The chance of a burst within H from all the rhythms and the strays together.",
        "a timed or irregular burst may come",
        of_outlook=Outlook.burst_chance,
    ),
    Feature(
        "gap_due",
        "spreads",
        "How far the end of H lies past `gap_median`, in units of `gap_spread`.",
        "the horizon ends {:+.1f} spreads from its usual gap",
        of_outlook=Outlook.gap_due,
    ),
    Feature(
        "sweep_due",
        "horizons",
        "When a scan that is travelling this way should arrive; 1e6 without one.",
        "a scan is {:.2g} horizons away",
        of_outlook=Outlook.sweep_due,
    ),
    Feature(
        "expected_use",
        "ticks",
        "Ticks with an access to expect within H, at the recent rate, less after a `silence`.",
        "{:.2g} accesses expected at its long-run rate",
        of_outlook=lambda o: o.expected(o.view.use_rate),
    ),
    Feature(
        "expected_strays",
        "bursts",
        "Bursts that no rhythm explains, to expect within H.",
        "{:.2g} irregular bursts expected",
        of_outlook=lambda o: o.expected(o.view.stray_rate[0]),
    ),
    Feature(
        "neighbors_strays",
        "bursts",
        "The mean of `expected_strays` over the cell and its neighbours.",
        "{:.2g} irregular bursts expected in each neighbour",
        of_outlook=lambda o: o.expected(o.view.neighbors_stray_rate),
    ),
    Feature(
        "group_strays",
        "bursts",
        "`expected_strays` for bursts that the cell's neighbours have together.",
        "{:.2g} irregular bursts expected of its neighbours together",
        of_outlook=lambda o: o.expected(o.view.stray_rate[1]),
    ),
)
NAMES = tuple(feature.name for feature in FEATURES)
COLUMN = {name: column for column, name in enumerate(NAMES)}


class Features:
    """The features of a history as it stands now. Don't keep one across observations."""

    def __init__(self, history: History) -> None:
        self._view = View(history)
        self._past = np.empty((len(FEATURES), len(history.cells)), np.float32)
        for column, feature in enumerate(FEATURES):
            if feature.of_past and len(history.cells):
                self._past[column] = feature.of_past(self._view)

    def rows(self, horizon_s: float | Floats, cells: Ints | None = None) -> Floats:
        """A float32 row for each of `cells` (default: all), for one horizon or one per row."""
        columns = self._past.copy() if cells is None else self._past.take(cells, axis=1)
        outlook = Outlook(self._view, slice(None) if cells is None else cells, horizon_s)
        for column, feature in enumerate(FEATURES):
            if feature.of_outlook and columns.size:
                columns[column] = feature.of_outlook(outlook)
        return columns.T
