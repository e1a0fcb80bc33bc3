"""The model's inputs. Each is declared once: name, unit, meaning, wording and computation."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from damond_policy.arrays import Floats, Ints
from damond_policy.predict.history import History
from damond_policy.predict.terms import Outlook, View

_WIDE_REACH = 8


@dataclass(frozen=True)
class Feature:
    """One input of the model. It has one of the two computations."""

    name: str
    unit: str
    meaning: str
    wording: str
    """How a decision's reason puts a value above zero. Seconds come as text, with their unit."""
    of_past: Callable[[View], Floats] | None = None
    of_outlook: Callable[[Outlook], Floats | float] | None = None
    only_heats: bool = False
    """Whether more of it may never lower `p_hot`. That steadies a small model's ranking."""


def _phase(view: View) -> Floats:
    pause_s = view.history.pause_s
    phase: Floats = view.history.idle_s / np.maximum(pause_s, 1e-3)
    return np.where(pause_s > 0, phase, 0)


FEATURES = (
    Feature(
        "accesses_t",
        "samples",
        "Samples that found the cell accessed in the last tick.",
        "some of it was accessed just now",
        lambda v: v.history.accesses,
    ),
    Feature(
        "mean_5",
        "samples",
        "The mean of `accesses_t` over 5 ticks.",
        "some of it was accessed moments ago",
        lambda v: v.mean_5,
    ),
    Feature(
        "mean_20",
        "samples",
        "The mean of `accesses_t` over 20 ticks.",
        "some of it was accessed recently",
        lambda v: v.history.windows.mean(20),
    ),
    Feature(
        "mean_100",
        "samples",
        "The mean of `accesses_t` over 100 ticks.",
        "some of it was accessed not long ago",
        lambda v: v.history.windows.mean(100),
    ),
    Feature(
        "frac_active_20",
        "share",
        "The share of the last 20 ticks with an access.",
        "recently in use {:.0%} of the time",
        lambda v: v.history.windows.active_share(20),
    ),
    Feature(
        "since_last",
        "s",
        "Watched time since the last access.",
        "idle for {}",
        lambda v: v.history.idle_s,
    ),
    Feature(
        "est_period",
        "s",
        "The usual pause from the end of a burst to the next; 0 before the second burst.",
        "usually pauses for {}",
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
        "the memory next to it was accessed moments ago",
        lambda v: np.maximum(v.history.cells.around(v.mean_5, 1) - v.mean_5, 0) / 2,
    ),
    Feature(
        "until_next",
        "s",
        "Time to the next expected burst; negative when it is late, 1e6 when none is expected.",
        "next burst expected in {}",
        lambda v: v.next_rhythm[0],
    ),
    Feature(
        "period",
        "s",
        "The period of the rhythm behind `until_next`; 0 without one.",
        "period {}",
        lambda v: v.next_rhythm[1],
    ),
    Feature(
        "rhythm_evidence",
        "log-odds",
        "How well that rhythm has held, against chance.",
        "its rhythm has held so far",
        lambda v: v.next_rhythm[2],
    ),
    Feature(
        "since_burst",
        "s",
        "Time since the last burst began.",
        "last burst began {} ago",
        lambda v: v.since_burst_s,
    ),
    Feature(
        "gap_median",
        "s",
        "The median of the last four gaps from burst start to burst start.",
        "bursts about {} apart",
        lambda v: v.history.gap_median_s,
    ),
    Feature(
        "gap_spread",
        "s",
        "The longest of those gaps less the shortest.",
        "its bursts come at gaps that vary by {}",
        lambda v: v.history.gap_spread_s,
    ),
    Feature(
        "silence",
        "bursts",
        "Unexplained bursts that their usual rate would have brought during `since_last`.",
        "it has had irregular bursts before",
        lambda v: v.silence,
    ),
    Feature(
        "nearby_active",
        "cells",
        f"Cells accessed in the last tick, up to {_WIDE_REACH} cells away.",
        "memory near it was accessed just now",
        lambda v: v.history.cells.around(v.history.active, _WIDE_REACH),
    ),
    Feature(
        "horizon",
        "s",
        "How far ahead the model looks.",
        "looking {} ahead",
        of_outlook=lambda o: o.horizon_s,
    ),
    Feature(
        "next_in_horizons",
        "horizons",
        "`until_next` over the horizon.",
        "a burst is expected",
        of_outlook=lambda o: o.in_horizons(o.view.next_rhythm[0]),
    ),
    Feature(
        "idle_in_horizons",
        "horizons",
        "`since_last` over the horizon.",
        "it has been idle",
        of_outlook=lambda o: o.in_horizons(o.history.idle_s),
    ),
    Feature(
        "rhythm_chance",
        "probability",
        "The chance that any of the cell's rhythms brings a burst within the horizon.",
        "one of its rhythms may bring a burst",
        of_outlook=lambda o: o.rhythm_chances[0],
        only_heats=True,
    ),
    Feature(
        "group_chance",
        "probability",
        "The same for bursts that the cell's neighbours have together.",
        "its neighbours' rhythm may bring a burst",
        of_outlook=lambda o: o.rhythm_chances[1],
        only_heats=True,
    ),
    Feature(
        "burst_chance",
        "probability",
        "The chance of any burst within the horizon, timed or irregular.",
        "a timed or irregular burst may come",
        of_outlook=Outlook.burst_chance,
        only_heats=True,
    ),
    Feature(
        "gap_due",
        "spreads",
        "How far the horizon ends past `gap_median`, in units of `gap_spread`.",
        "its usual gap between bursts is ending",
        of_outlook=Outlook.gap_due,
    ),
    Feature(
        "sweep_due",
        "horizons",
        "When a scan that is travelling this way should arrive; 1e6 without one.",
        "a scan is heading this way",
        of_outlook=Outlook.sweep_due,
    ),
    Feature(
        "expected_use",
        "ticks",
        "Ticks of use to expect within the horizon, at the recent rate; less after a `silence`.",
        "its past rate of use suggests an access",
        of_outlook=lambda o: o.expected(o.view.use_rate),
        only_heats=True,
    ),
    Feature(
        "expected_strays",
        "bursts",
        "Bursts that no rhythm explains, to expect within the horizon.",
        "it is used at irregular times",
        of_outlook=lambda o: o.expected(o.view.stray_rate[0]),
        only_heats=True,
    ),
    Feature(
        "neighbors_strays",
        "bursts",
        "The mean of `expected_strays` over the cell and its neighbours.",
        "memory around it is used at irregular times",
        of_outlook=lambda o: o.expected(o.view.neighbors_stray_rate),
        only_heats=True,
    ),
    Feature(
        "group_strays",
        "bursts",
        "`expected_strays` for bursts that the cell's neighbours have together.",
        "memory around it has irregular bursts together",
        of_outlook=lambda o: o.expected(o.view.stray_rate[1]),
        only_heats=True,
    ),
)
NAMES = tuple(feature.name for feature in FEATURES)
COLUMN = {name: column for column, name in enumerate(NAMES)}
_OF_PAST = [(COLUMN[each.name], each.of_past) for each in FEATURES if each.of_past]
_OF_OUTLOOK = [(COLUMN[each.name], each.of_outlook) for each in FEATURES if each.of_outlook]


class Features:
    """The features of a history as it stands now. Don't keep one across observations."""

    def __init__(self, history: History) -> None:
        self._view = View(history)
        self._past = np.empty((len(FEATURES), len(history.cells)), np.float32)
        for column, compute in _OF_PAST if len(history.cells) else ():
            self._past[column] = compute(self._view)

    def rows(self, horizon_s: float | Floats, cells: Ints | None = None) -> Floats:
        """A float32 row for each index in `cells` (default: all), for one horizon or one each."""
        columns = self._past.copy() if cells is None else self._past.take(cells, axis=1)
        outlook = Outlook(self._view, slice(None) if cells is None else cells, horizon_s)
        for column, compute in _OF_OUTLOOK if columns.size else ():
            columns[column] = compute(outlook)
        return columns.T
