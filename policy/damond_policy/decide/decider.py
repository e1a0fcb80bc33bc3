"""From scores to moves: hysteresis, back-off, room and the cap on bytes moved."""

import math
from dataclasses import dataclass

import numpy as np

from damond_policy.arrays import Bools, Floats, Ints, where
from damond_policy.decide.ageing import Split
from damond_policy.decide.placement import NOWHERE, Placement
from damond_policy.observation import MIN_BURST, Feedback
from damond_policy.plan import Choice
from damond_policy.predict.history import History
from damond_policy.predict.predictor import Prediction
from damond_policy.predict.rhythm import LONG_AGO_S, NEVER_S
from damond_policy.settings import MAX_HORIZON_S, Settings
from damond_policy.stateful import Stateful, per_cell, saved

HYSTERESIS = 2.0
"""A far cell comes back at this many times the risk at which it would have left."""
HOT = 0.5
"""From this `p_hot` on, a cell is protected, and never paged out to make room."""

LEAD_TICKS = 2.0
_MIN_NEAR_SHARE, _MIN_FAR_SHARE = 0.1, 0.02
_MIN_FAR_BYTES = 8 << 10
_TOP_UP_S = 120.0
_STRAIGHT_BACK_TICKS = 5
_REFRESH_S = 4.0
_MAX_LATE_S, _LATE_MEMORY_S = 4.0, 120.0
_SLOWEST_SHARE = 1 / 16
"""Of the move rate. Slower prefetches would need so long a lead that little is saved."""


@dataclass(frozen=True)
class Limits:
    """What the budget allows in this tick."""

    threshold: Floats | float
    """The risk below which a cell is paged out."""
    prefetch_threshold: float
    """The chance of use within the horizon above which a cell is brought back."""
    lasting_bytes: float = math.inf
    """How much may be paged out that isn't expected back within `MAX_HORIZON_S`."""
    owing_s: Floats | float = 0.0
    """Per cell: how much longer it must stay because it stalled, even where room is short."""
    waiting_s: Floats | float = 0.0
    """Per cell: how much longer it must stay unless room is short."""


def prefetch_threshold(threshold: float) -> float:
    return min(HYSTERESIS * threshold, (1 + threshold) / 2)


def leading(cells: Ints, size_bytes: Floats | Ints, budget_bytes: float) -> Ints:
    """The first of these indexes of cells, up to and with the one that uses up the budget."""
    sizes = size_bytes[cells]
    return cells[: np.count_nonzero(sizes.cumsum() - sizes < budget_bytes)]


def _by_rising(values: Floats, cells: Ints) -> Ints:
    return cells[values[cells].argsort(kind="stable")]


def _within_goal(cells: Ints, near_bytes: Floats, scores: Prediction, limits: Limits) -> Ints:
    """The cells, lowest risk first, less those that would overshoot the goal for good."""
    cells = _by_rising(scores.risk, cells)
    sizes = near_bytes[cells]
    fits = sizes.cumsum() - sizes / 2 < limits.lasting_bytes
    return cells[fits | (scores.return_s[cells] < MAX_HORIZON_S)]


def _lead_s(return_s: Floats, fetch_s: Floats, spare_s: float) -> float:
    """How far ahead to prefetch: as late as is safe, yet early enough for a queue to drain."""
    near = where(return_s < spare_s + fetch_s.sum())
    if not len(near):
        return min(spare_s, MAX_HORIZON_S)
    near = _by_rising(return_s, near)
    arrival_s = spare_s + fetch_s[near].cumsum()
    return min(float(arrival_s[arrival_s >= return_s[near]].max(initial=spare_s)), MAX_HORIZON_S)


class Decider(Stateful):
    """Chooses each tick's moves."""

    placement = saved("placement", Placement())
    paged_out_s = per_cell("paged_out_s", LONG_AGO_S, np.float64)
    held_until_s = per_cell("held_until_s", LONG_AGO_S, np.float64)
    refreshed_s = per_cell("refreshed_s", LONG_AGO_S, np.float64)
    backoff_s = per_cell("backoff_s", 0, np.float32)
    returned_share = per_cell("returned_share", 0, np.float32)
    out = per_cell("out", False, bool)
    protected = per_cell("protected", False, bool)
    credit_bytes = saved("credit_bytes", 0.0)
    rate_limited = saved("rate_limited", False)
    decided_s = saved("decided_s", math.inf)
    late_s = saved("late_s", 0.0)
    """The most that a live tick has lately come late by. The next may do so too."""

    def decide(
        self, scores: Prediction, tier: Feedback, limits: Limits, split: Split, settings: Settings
    ) -> Choice:
        """Prefetches come first, and pageouts get what is left of the move rate."""
        history = scores.history
        now_s, size_bytes = history.time_s, history.cells.size_bytes
        self._back_off(history, tier, settings)
        self.placement.measure(scores, tier, settings)
        if scores.observation.feedback:
            self.note_lateness(history)
        elapsed_s = min(history.tick_s, 1.5 * scores.observation.covered_s)
        tick_bytes = settings.move_bytes_per_s * elapsed_s
        self.credit_bytes = min(self.credit_bytes + tick_bytes, tick_bytes)

        far_bytes, near_bytes = tier.far_share * size_bytes, tier.near_share * size_bytes
        wanted_bytes = np.where(split.aged, 0, far_bytes)
        prefetch, hot_far, due_s = self._prefetch(tier, wanted_bytes, scores, limits, settings)
        if len(split.returning) and len(prefetch) + len(hot_far) == 0:
            room_bytes = min([self.credit_bytes, *(room.free_bytes for room in tier.rooms)])
            prefetch = leading(split.returning, far_bytes, room_bytes)
        self.credit_bytes -= float(far_bytes[prefetch].sum())
        self.out[prefetch], self.refreshed_s[prefetch] = False, now_s

        best, lasting = self.placement.choose(scores, settings)
        movable = self._movable(history, tier, split, settings) & (best != NOWHERE)
        wait_s = movable * np.maximum(limits.owing_s, limits.waiting_s)
        cold = where(movable & ~split.kernels & (wait_s == 0) & (scores.risk < limits.threshold))
        pageout = _within_goal(cold, near_bytes, scores, limits)
        if split.batch_bytes < math.inf:
            untimed = pageout[~scores.timed[pageout]]
            waiting = untimed[len(leading(untimed, near_bytes, split.batch_bytes)) :]
            pageout = pageout[~np.isin(pageout, waiting)]
        short = np.zeros(len(size_bytes), bool)
        for room in tier.rooms:
            hot_bytes = far_bytes[hot_far] @ room.holds(history.cells.space[hot_far])
            if (shortage_bytes := float(hot_bytes) - room.free_bytes) > 0:
                short |= (inside := room.holds(history.cells.space))
                spare = inside & movable & (scores.chance < HOT) & (limits.owing_s == 0)
                needed = leading(_by_rising(scores.risk, where(spare)), near_bytes, shortage_bytes)
                pageout = np.concatenate([needed, pageout[~np.isin(pageout, needed)]])
        wanted, pageout = len(pageout), leading(pageout, near_bytes, self.credit_bytes)
        self.rate_limited = len(pageout) < wanted
        self.credit_bytes -= float(near_bytes[pageout].sum())
        self.out[pageout], self.paged_out_s[pageout], self.returned_share[pageout] = True, now_s, 0
        self.placement.tier[pageout] = best[pageout]
        lasting &= (limits.waiting_s == 0) & (scores.chance < limits.prefetch_threshold)
        sink = self._sink(tier, np.where(lasting, best, NOWHERE), far_bytes, prefetch)

        kept = (scores.chance >= HOT) & tier.resident & ~self.out & ~split.aged
        protect = where(kept & ~self.protected & (history.idle_s >= settings.horizon_s))
        # It lasts until the cell is used or leaves, so a wavering score isn't logged again.
        self.protected &= ~(history.active | self.out)
        self.protected[protect] = self.protected[prefetch] = True

        refresh: Ints = protect[:0]
        if split.stepping or short.any():
            age_s = np.minimum(history.idle_s, now_s - self.refreshed_s)
            exposed = short & (age_s >= _REFRESH_S)
            exposed |= split.stepping & scores.timed & (age_s >= settings.horizon_s)
            refresh = leading(where(kept & exposed), near_bytes, tick_bytes)
            self.refreshed_s[refresh] = now_s
        # What is likely to be used soon would stay in any case.
        wait_s *= scores.risk < limits.prefetch_threshold / HYSTERESIS
        held = float(near_bytes @ (wait_s > 0)), float(wait_s.max(initial=0))
        waits_s = np.concatenate(
            [wait_s, self.held_until_s - now_s, settings.warmup_s - history.watched_s]
        )
        due_s = float(waits_s.min(initial=due_s, where=waits_s > 0))
        moves = np.sort(pageout), sink, np.sort(prefetch), protect, refresh
        return Choice(*moves, short, *held, due_s)

    def note_lateness(self, history: History) -> None:
        """At every live tick."""
        late_s = min(history.time_s - self.decided_s - history.tick_s, _MAX_LATE_S)
        self.late_s = max(late_s, self.late_s * math.exp(-history.tick_s / _LATE_MEMORY_S))
        self.decided_s = history.time_s

    def _sink(self, tier: Feedback, best: Ints, far_bytes: Floats, prefetch: Ints) -> Ints:
        """The far cells that have turned out to be idle for long enough to go further."""
        further = (best > self.placement.tier) & (tier.far_share > 0.5) & tier.may_page_out
        further[prefetch] = False
        cells = leading(where(further), far_bytes, self.credit_bytes)
        self.credit_bytes -= float(far_bytes[cells].sum())
        self.placement.tier[cells] = best[cells]
        return cells

    def _back_off(self, history: History, tier: Feedback, settings: Settings) -> None:
        """Hold a cell that came straight back, or never left, for twice as long as last time."""
        self.returned_share += tier.returned_share
        out_for_s = history.time_s - self.paged_out_s
        straight = out_for_s <= _STRAIGHT_BACK_TICKS * history.tick_s
        back = where(self.out & (tier.resident | (straight & (self.returned_share >= MIN_BURST))))
        if len(back):
            straight |= self.returned_share == 0
            longer_s = (2 * self.backoff_s[back]).clip(settings.horizon_s, MAX_HORIZON_S)
            self.backoff_s[back] /= 2
            again: Ints = back[straight[back]]
            self.backoff_s[again] = longer_s[straight[back]]
            self.held_until_s[back] = history.time_s
            self.held_until_s[again] += self.backoff_s[again]
            self.out[back] = False

    def _prefetch(
        self,
        tier: Feedback,
        far_bytes: Floats,
        scores: Prediction,
        limits: Limits,
        settings: Settings,
    ) -> tuple[Ints, Ints, float]:
        """The far cells that are due, likeliest first, and the hot ones, which will need room.

        The last is how long it is until any may be due.
        """
        history, threshold = scores.history, limits.prefetch_threshold
        far = (tier.far_share > _MIN_FAR_SHARE) & (far_bytes > _MIN_FAR_BYTES)
        most = settings.move_bytes_per_s
        rates = np.array([each.fetch_bytes_per_s for each in scores.observation.tiers])
        fetch_s = far_bytes[far] / rates.clip(_SLOWEST_SHARE * most, most)[self.placement.tier[far]]
        spare_s = LEAD_TICKS * history.tick_s + self.late_s
        lead_s = _lead_s(scores.return_s[far], fetch_s, spare_s)
        cells = where(far & ((scores.chance > threshold) | (scores.return_s < lead_s)))
        if scores.p_within is None or not len(cells):
            return_s = scores.return_s[far]
            queue_s = spare_s + fetch_s @ (return_s < NEVER_S)
            return cells[:0], cells[:0], float(return_s.min(initial=NEVER_S) - queue_s)
        hot = scores.chance[cells] >= HOT
        hot_far = cells[hot]
        p_soon = scores.p_within(lead_s, cells)
        due = p_soon > 1 - math.pow(1 - threshold, lead_s / max(settings.horizon_s, history.tick_s))
        # What the kernel took from a protected cell comes straight back.
        due |= hot & self.protected[cells]
        cells = cells[_by_rising(-p_soon, where(due))]
        for room in tier.rooms:
            inside = room.holds(history.cells.space[cells])
            cells = cells[~inside | ((far_bytes[cells] * inside).cumsum() <= room.free_bytes)]
        cells = leading(cells, far_bytes, self.credit_bytes)
        self.held_until_s[cells] = history.time_s + lead_s + history.tick_s
        return cells, hot_far, 0.0

    def _movable(self, history: History, tier: Feedback, split: Split, settings: Settings) -> Bools:
        now_s = history.time_s
        # What has trickled back into a dear cell is in use.
        top_up = (self.paged_out_s <= now_s - _TOP_UP_S) & ~split.dear
        # The kernel's steps can leave any part of a cell behind.
        least_share = _MIN_NEAR_SHARE * (self.out | (tier.far_share <= 0.5))
        movable: Bools = (
            (tier.near_share > least_share)
            & (history.watched_s >= settings.warmup_s)
            & (history.idle_s > 0)
            & (self.held_until_s <= now_s)
            & (~self.out | top_up)
            & tier.may_page_out
        )
        return movable
