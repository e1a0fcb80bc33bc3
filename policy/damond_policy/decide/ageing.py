"""Leaving memory that has no rhythm to the kernel, which ages single pages.

A way of paging out has a price: the share of what it took that comes back unasked in a second.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from damond_policy.arrays import Bools, Floats, Ints, where
from damond_policy.decide.rest import MAX_REST_S
from damond_policy.observation import MIN_BURST, Feedback
from damond_policy.plan import Step
from damond_policy.predict.features import COLUMN
from damond_policy.predict.history import GROUP_QUORUM, GROUP_REACH, MEMORY_S, History
from damond_policy.predict.predictor import Prediction
from damond_policy.predict.rhythm import LONG_AGO_S, NEVER_S
from damond_policy.settings import Settings
from damond_policy.stateful import Stateful, per_cell, saved

TRIAL_S = 60.0
"""A range's price is taken over this long after it left. By then its warm pages are back."""
_FLOOR = 0.05 / TRIAL_S
"""Lower prices are negligible beside a burst that wasn't foreseen."""
_VERDICT_S, _SCOUT_EVERY = TRIAL_S / 2, 4
"""Where reads seem scattered, one cell in this many is tried, and judged after this long."""
_EARLY_SHARE = 0.6
"""By then, this much of its price has shown."""
_FREQUENT_S = 10.0
"""Pages that are used this often are never the kernel's coldest."""
_WIDESPREAD = 1 / 3
"""A trickle in fewer of the cells that were tried says nothing of the others."""
_MARGIN = 0.5
"""Ranges must cost less than this share of the kernel's price, which rises as it takes more."""
_REACH, _MIN_CELLS_HIT = 8, 4
"""Lone samples show scattered reads if they have hit this many cells, this far to each side."""
_MAX_LONE_SAMPLES = 1.5
"""With more of them, a cell in such a place has no rhythm worth keeping it for."""
_MAX_TRIED_BYTE_S = 20.0 * (16 << 20)
"""Long quiet trials must not drown the next, which may be of other memory."""
_BURST_EDGE_TICKS = 2.5
"""Pages that return this close to a burst are part of it."""
_RANGE_MEMORY_S, _KERNEL_MEMORY_S, _STALL_MEMORY_S, _CYCLE_S = 3600.0, 300.0, 20.0, 120.0
_BATCH_TICKS, _MIN_BATCH_BYTES, _BATCH_SHARE = 3, 16 << 20, 1 / 12
"""Ranges with no rhythm leave in batches, so that each is priced before the next."""

STEP_EVERY_S = 4.0
_BUDGET_PACE, _GOAL_PACE = 0.005, 0.02
"""The most that is asked for in a second, as a share of the memory that is left to the kernel."""
_GOAL_SLACK = 0.03
"""How far past a goal the saving may drift, as what has a rhythm comes and goes."""
_MIN_STEP_BYTES = 128 << 10
"""The kernel takes this much at least."""
_MIN_POOL_BYTES, _MIN_POOL_SHARE = 4 << 20, 0.1
"""With less to gain, the kernel would mostly take memory that prediction serves better."""
_ALWAYS_HOT = 0.5
"""The share of ticks from which a cell has no idle pages to find."""


@dataclass(frozen=True)
class Split:
    """Who gets which cells in this tick."""

    dear: Bools | np.bool = np.False_
    """Moving these whole has cost too much."""
    kernels: Bools | np.bool = np.False_
    """The dear ones, where the kernel can be asked. They are not paged out as ranges."""
    aged: Bools | np.bool = np.False_
    """The kernel is sorting these cells' pages, which a prefetch or a touch would undo."""
    batch_bytes: float = math.inf
    """How much may leave as ranges without a rhythm."""
    stepping: bool = False
    returning: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    """Aged cells to bring back, since more is out than was asked for."""


class Ageing(Stateful):
    """Prices range moves against the kernel's reclaim, and sizes the steps of that."""

    price = per_cell("price", 0, np.float32)
    trickled = per_cell("trickled", 0, np.float32)
    sampled = per_cell("sampled", 0, np.float32)
    used_whole_s = per_cell("used_whole_s", LONG_AGO_S, np.float64)
    tried_s = per_cell("tried_s", LONG_AGO_S, np.float64)
    last_returned = per_cell("last_returned", 0, np.float32)
    range_cost = saved("range_cost", np.zeros(3))
    """Bytes that came back, byte seconds that were out, and those of cells with a trickle."""
    kernel_cost = saved("kernel_cost", np.zeros(2))
    stall_share = saved("stall_share", 0.0)
    debt_s = saved("debt_s", 0.0)
    ranges_far_bytes = saved("ranges_far_bytes", 0.0)
    """On average, since what has a rhythm comes and goes."""
    surplus_bytes = saved("surplus_bytes", 0.0)
    due_s = saved("due_s", 0.0)
    stepped_s = saved("stepped_s", LONG_AGO_S)

    def split(
        self, scores: Prediction, tier: Feedback, out_for_s: Floats, budget_price: float
    ) -> Split:
        """Account for one tick. `out_for_s` is since each cell left as a range, or infinite.

        `budget_price` is the price at which the whole target would just use its stall budget.
        """
        history, elapsed_s = scores.history, scores.observation.covered_s
        proven = self._note_whole_uses(scores, tier) & (scores.return_s < NEVER_S)
        timed = scores.timed | proven
        size_bytes, on_trial = history.cells.size_bytes, out_for_s < TRIAL_S
        lone = self.last_returned * (history.idle_s > _BURST_EDGE_TICKS * history.tick_s)
        self.last_returned = tier.returned_share
        self.trickled = (self.trickled + lone) * on_trial
        self.tried_s[on_trial & (out_for_s >= _VERDICT_S)] = history.time_s
        fade = math.exp(-elapsed_s / _RANGE_MEMORY_S)
        self.price = np.maximum(self.price * fade, self.trickled / TRIAL_S)

        far_bytes, tried = tier.far_share * size_bytes, on_trial & ~timed
        self.range_cost *= min(fade, _MAX_TRIED_BYTE_S / max(self.range_cost[1], 1))
        out = far_bytes * tried * elapsed_s
        self.range_cost += (lone * size_bytes) @ tried, out.sum(), out @ (self.trickled > 0)
        taken = ~on_trial & ~timed
        self.kernel_cost *= math.exp(-elapsed_s / _KERNEL_MEMORY_S)
        if stepping := self._stepping(history):
            self.kernel_cost += (lone * size_bytes) @ taken, far_bytes @ taken * elapsed_s

        range_price, kernel_price = _price(self.range_cost), _price(self.kernel_cost) * _MARGIN
        dear: Bools = self.price > max(kernel_price, _FLOOR)
        # A short hold on steps is no reason to turn to ranges.
        if not (tier.reclaim.allowed or stepping):
            return Split(dear)
        floor = min(_FLOOR, budget_price)
        widespread = self.range_cost[2] > _WIDESPREAD * self.range_cost[1]
        suspect = self._sampled_price(history, elapsed_s) > max(kernel_price, _FLOOR)
        suspect |= widespread and range_price > max(kernel_price, floor)
        # Among many lone samples, some keep time by chance.
        suspect &= ~timed | ((self.sampled > _MAX_LONE_SAMPLES) & ~proven)
        cleared, scouts = self._verdicts(history, dear, max(kernel_price, floor))
        scattered = suspect & ~cleared
        dear |= scattered & ~scouts
        fresh = ~timed & (out_for_s < _BATCH_TICKS * history.tick_s)
        most_bytes = max(_BATCH_SHARE * size_bytes.sum(), _MIN_BATCH_BYTES)
        aged = scattered | (~timed & dear)
        if stepping:
            # What the kernel takes from a cell in frequent use is what that use leaves out.
            frequent = scores.features[:, COLUMN["period"]] < _FREQUENT_S
            aged |= (~timed | frequent) & (tier.resident | np.isinf(out_for_s))
        returning = self._give_back(aged & (far_bytes > _MIN_STEP_BYTES), far_bytes)
        return Split(dear, dear, aged, most_bytes - far_bytes @ fresh, stepping, returning)

    def _verdicts(self, history: History, dear: Bools, most_price: float) -> tuple[Bools, Bools]:
        """The cells that trials have cleared, and those to try. Samples alone can mislead."""
        cells, tried = history.cells, self.tried_s > history.time_s - _RANGE_MEMORY_S
        passed = tried & (self.price <= _EARLY_SHARE * most_price)
        failed_nearby = cells.around(dear | (tried & ~passed), _REACH)
        scouts = (np.arange(len(cells)) % _SCOUT_EVERY == 0) & (failed_nearby == 0)
        return passed | (cells.around(passed, _REACH) > failed_nearby), scouts

    def used_whole(self, history: History) -> Bools:
        """Which cells have come back in one piece."""
        known: Bools = self.used_whole_s > history.time_s - _RANGE_MEMORY_S
        return known

    def _note_whole_uses(self, scores: Prediction, tier: Feedback) -> Bools:
        """Returns `used_whole` as it was. Those cells' first signs of a rhythm are no chance."""
        history = scores.history
        known = self.used_whole(history)
        # Once it is prefetched, a cell no longer comes back by itself.
        again = known & scores.timed & history.active
        self.used_whole_s[again | (tier.returned_share >= MIN_BURST)] = history.time_s
        return known

    def _give_back(self, wanted: Bools, far_bytes: Floats) -> Ints:
        """Once rhythms supply a goal, the scattered memory that is read most needn't."""
        # What the kernel took unasked, it had its reasons for.
        cells = where(wanted & (self.surplus_bytes > 0 and self.stepped_s > LONG_AGO_S))
        cells = cells[(-self.sampled[cells] / far_bytes[cells]).argsort(kind="stable")]
        chosen: Ints = cells[far_bytes[cells].cumsum() <= self.surplus_bytes]
        self.surplus_bytes = 0.0
        return chosen

    def note_samples(self, history: History) -> None:
        """Count the samples that hit cells while their groups were quiet."""
        if np.count_nonzero(history.accesses):
            lately = history.cells.around(history.idle_s <= history.tick_s * 1.5, GROUP_REACH)
            self.sampled += history.accesses * (lately < GROUP_QUORUM)

    def _sampled_price(self, history: History, elapsed_s: float) -> Floats:
        """What a trial would show, from the lone samples."""
        cells = history.cells
        self.sampled *= math.exp(-elapsed_s / MEMORY_S)
        self.note_samples(history)
        # Samples are rare, so each cell is judged by its neighbourhood.
        hit = (self.sampled > MIN_BURST) & _quiet(history)
        watched_s = cells.around(history.fading_time_s + 1, _REACH)
        rate = cells.around(self.sampled * hit, _REACH) / watched_s
        price: Floats = rate * (cells.around(hit, _REACH) >= _MIN_CELLS_HIT)
        return price

    def step(
        self, scores: Prediction, tier: Feedback, ranges: Bools, wanted: Bools, settings: Settings
    ) -> Step | None:
        """What to ask of the kernel now. `ranges` are out as such, and `wanted` are its to age."""
        history, elapsed_s = scores.history, scores.observation.covered_s
        size_bytes, reclaim = history.cells.size_bytes, tier.reclaim
        near_bytes, far_bytes = tier.near_share * size_bytes, tier.far_share * size_bytes
        spare = self._spare_budget(history, tier.stall_s, elapsed_s, settings.stall_share)
        weight = elapsed_s / min(max(history.time_s - settings.warmup_s, 1), _CYCLE_S)
        self.ranges_far_bytes += min(weight, 1) * (far_bytes @ ranges - self.ranges_far_bytes)
        warm = history.watched_s.max(initial=0) >= settings.warmup_s + STEP_EVERY_S
        if not (reclaim.allowed and warm and history.time_s >= self.due_s):
            return None
        # Page cache leaves at the same pace when a rest has put this step off.
        steps = 1 + min(history.time_s - self.due_s, MAX_REST_S - STEP_EVERY_S) / STEP_EVERY_S
        self.due_s = history.time_s + STEP_EVERY_S

        pool_bytes = float(near_bytes @ (wanted & _quiet(history))) + reclaim.near_bytes
        total_bytes = (near_bytes + far_bytes).sum() + reclaim.near_bytes + reclaim.far_bytes
        cache_share = _BUDGET_PACE * STEP_EVERY_S * spare
        if settings.save_share is None:
            step_bytes = pool_bytes * cache_share
            why = f"stalls take {self.stall_share / settings.stall_share:.0%} of the budget"
        else:
            saved_bytes = far_bytes @ ~ranges + reclaim.far_bytes + self.ranges_far_bytes
            missing_bytes = settings.save_share * total_bytes - saved_bytes
            step_bytes = min(missing_bytes, pool_bytes * _GOAL_PACE * STEP_EVERY_S)
            spare_bytes = -missing_bytes - _GOAL_SLACK * total_bytes
            self.surplus_bytes = float(min(spare_bytes, total_bytes * _GOAL_PACE * STEP_EVERY_S))
            why = f"{saved_bytes / max(total_bytes, 1):.0%} is out, of {settings.save_share:.0%}"
        step_bytes = min(step_bytes, settings.move_bytes_per_s * STEP_EVERY_S)
        enough = pool_bytes >= max(_MIN_POOL_BYTES, _MIN_POOL_SHARE * total_bytes)
        if enough and step_bytes >= _MIN_STEP_BYTES:
            self.stepped_s = history.time_s
        else:
            step_bytes = 0
        prices = _price(self.range_cost), _price(self.kernel_cost)
        return Step(int(step_bytes), cache_share * steps, int(pool_bytes), *prices, why)

    def _stepping(self, history: History) -> bool:
        return history.time_s - self.stepped_s < _KERNEL_MEMORY_S

    def _spare_budget(
        self, history: History, stall_s: float, elapsed_s: float, share: float
    ) -> float:
        """From 0 to 1. All stalls count, whatever caused them, so steps get only what is left."""
        memory_s = max(_STALL_MEMORY_S, elapsed_s)
        self.stall_share += (stall_s - self.stall_share * elapsed_s) / memory_s
        debt_s = self.debt_s + stall_s
        if not self._stepping(history):
            # A stall that steps can't have caused delays them only for a while.
            debt_s = min(debt_s, max(self.debt_s, share * _KERNEL_MEMORY_S))
        self.debt_s = max(debt_s - share * elapsed_s, 0)
        return max(1 - (self.stall_share + self.debt_s / _STALL_MEMORY_S) / share, 0)


def _quiet(history: History) -> Bools:
    quiet: Bools = history.fading_use < _ALWAYS_HOT * history.fading_time_s
    return quiet


def _price(cost: Floats) -> float:
    """With nothing new to go by, it fades away, and that way is tried again."""
    return float(cost[0] / (cost[1] + _MIN_BATCH_BYTES))
