"""Finding and following the periods of a cell's bursts, several at once and of any length.

Each cell has a few rhythm slots and a list of *strays*: the latest bursts that no established
rhythm explains. A new stray is tried against the older ones, and the period that lines most of them
up takes the weakest slot. A slot's *evidence* is the log-odds that it is a rhythm and not chance.
Because explained bursts stay out of the list, an hourly job is found beneath one that runs every
few seconds. Work is done only for the cells that begin a burst or miss one.
"""

import numpy as np

from damond_policy.arrays import Bools, Floats, Ints, where
from damond_policy.stateful import Stateful, per_cell

SLOTS = 3
STRAYS = 12
LONG_AGO_S = -1e9
NEVER_S = 1e6
"""Stands for a time that isn't expected to come."""

ESTABLISHED = 2.0
_DROPPED, _MAX_EVIDENCE = -3.0, 9.0
_FIRST_GAP_EVIDENCE = -0.5
_MULTIPLES = np.array([2, 3, 4], np.float32)[:, None, None]
_RANK_PENALTY = np.log(np.arange(1, STRAYS + 1, dtype=np.float32))[:, None]
_MISS_CHANCE = 0.2


def _likelihood(error_s: Floats, jitter_s: Floats, stray_rate: Floats) -> Floats:
    """The log of how much likelier a burst this far off time is under a rhythm than by chance."""
    density = 0.37 / jitter_s / (1 + (error_s / jitter_s) ** 2 / 3) ** 2  # Student's t, 3 degrees
    ratio: Floats = np.log(_MISS_CHANCE + (1 - _MISS_CHANCE) * density / stray_rate)
    return ratio


def _first_jitter_s(period_s: Floats, tick_s: float) -> Floats:
    return 0.6 * tick_s + 0.015 * period_s


def _sigmoid(x: Floats) -> Floats:
    chance: Floats = 0.5 + 0.5 * np.tanh(0.5 * x)
    return chance


class Rhythms(Stateful):
    """The rhythms of all cells, then of all groups. An empty slot has period 0 and is never due."""

    period_s = per_cell("period_s", 0, np.float64, SLOTS)
    due_s = per_cell("due_s", -LONG_AGO_S, np.float64, SLOTS)
    missed_after_s = per_cell("missed_after_s", -LONG_AGO_S, np.float64, SLOTS)
    jitter_s = per_cell("jitter_s", 1, np.float32, SLOTS)
    evidence = per_cell("evidence", _DROPPED, np.float32, SLOTS)
    confidence = per_cell("confidence", 0, np.float32, SLOTS)
    hit_share = per_cell("hit_share", 0, np.float32, SLOTS)
    hits = per_cell("hits", 0, np.float32, SLOTS)
    misses_in_a_row = per_cell("misses_in_a_row", 0, np.float32, SLOTS)
    stray_s = per_cell("stray_s", LONG_AGO_S, np.float64, STRAYS)
    stray_count = per_cell("stray_count", 0, np.float32)

    def regrid(self, origin: Ints) -> None:
        of_groups = np.where(origin < 0, -1, origin + len(self.stray_count) // 2)
        super().regrid(np.append(origin, of_groups))

    def update(self, now_s: float, tick_s: float, fired: Ints, watched_s: Floats) -> None:
        """Take the cells that begin a burst now; `watched_s` is how long each has been watched."""
        self._pass_missed(now_s, penalize=True)
        if len(fired):
            # One more stray per quarter of an hour keeps a clean cell from proving too much.
            rate = self.stray_rate(now_s, fired, watched_s) + 1 / (900 + watched_s)
            stray = ~self._match(now_s, tick_s, fired, rate)
            if stray.any():
                self._search(now_s, tick_s, fired[stray], rate[stray])

    def skip(self, until_s: float) -> None:
        """Pass over time that wasn't watched: the bursts due in it may well have come."""
        self._pass_missed(until_s, penalize=False)

    def stray_rate(self, now_s: float, cells: Ints | slice, watched_s: Floats) -> Floats:
        """Unexplained bursts per second."""
        span_s = np.minimum(now_s - self.stray_s[-1, cells], watched_s)
        rate: Floats = self.stray_count[cells] / (span_s + 10)
        return rate

    def chances(self, until_s: Floats, cells: Ints | slice, horizon_s: Floats | float) -> Floats:
        """Per slot, the chance that its burst comes within the horizon, if it has not yet."""
        scale, confidence = 0.7 * self.jitter_s[:, cells], self.confidence[:, cells]
        passed = confidence * _sigmoid(-until_s / scale)
        within = confidence * _sigmoid((horizon_s - until_s) / scale)
        chances: Floats = (within - passed) / (1 - passed)
        return chances

    def _schedule(self, slots: tuple[Ints, Ints], due_s: Floats) -> None:
        self.due_s[slots] = due_s
        self.missed_after_s[slots] = due_s + self._tolerance_s(slots)
        self.confidence[slots] = _sigmoid(self.evidence[slots]) * self.hit_share[slots]

    def _tolerance_s(self, slots: tuple[Ints | slice, Ints]) -> Floats:
        tolerance_s: Floats = np.minimum(4 * self.jitter_s[slots], 0.3 * self.period_s[slots])
        return tolerance_s

    def _drop(self, slots: tuple[Ints, Ints]) -> None:
        self.period_s[slots], self.evidence[slots], self.confidence[slots] = 0, _DROPPED, 0
        self.due_s[slots] = self.missed_after_s[slots] = -LONG_AGO_S

    def _pass_missed(self, now_s: float, penalize: bool) -> None:
        missed = where(self.missed_after_s < now_s)
        if not len(missed):
            return
        late = slot, cell = np.divmod(missed, len(self.stray_count))
        if penalize:
            self.misses_in_a_row[late] += 1
            # Sampling often misses some cells' bursts; there, one more miss says little.
            self.evidence[late] += np.log(1.1 - self.hit_share[late]) * np.sqrt(
                self.misses_in_a_row[late]
            )
            self.hit_share[late] *= 0.88
        period_s = self.period_s[late]
        periods = np.ceil((now_s - self.missed_after_s[late]) / period_s)
        self._schedule(late, self.due_s[late] + periods * period_s)
        dead = self.evidence[late] <= _DROPPED
        if dead.any():
            self._drop((slot[dead], cell[dead]))

    def _match(self, now_s: float, tick_s: float, fired: Ints, rate: Floats) -> Bools:
        """Credit the slots that are due now. Returns which bursts an established one explains."""
        explained = np.zeros(len(fired), bool)
        errors_s = now_s - self.due_s[:, fired]
        tolerance_s = self._tolerance_s((slice(None), fired))
        on_time = np.abs(errors_s) <= tolerance_s
        # The bursts of a cell's established rhythms land in its other slots' windows by chance.
        # A window so wide that one often would is kept open for a burst of its own.
        beats = (self.evidence[:, fired] >= ESTABLISHED) / np.maximum(self.period_s[:, fired], 1)
        others_due = (beats * on_time).sum(axis=0) - beats * on_time
        on_time &= tolerance_s * others_due < 0.25
        slot, row = np.nonzero(on_time)
        if not len(row):
            return explained
        hit, error_s = (slot, fired[row]), errors_s[slot, row]
        before, jitter_s = self.evidence[hit], self.jitter_s[hit]
        chance_rate = (rate + beats.sum(axis=0))[row] - beats[slot, row]
        evidence = np.minimum(before + _likelihood(error_s, jitter_s, chance_rate), _MAX_EVIDENCE)
        hits = self.hits[hit] + 1
        # The first hits say most about period and jitter; later ones follow drift.
        gain = np.maximum(1 / (hits + 1), 0.15)
        period_s = self.period_s[hit] + gain * error_s / (1 + self.misses_in_a_row[hit])
        seen_jitter_s = np.hypot(1.4 * error_s, 0.5 * tick_s)
        self.jitter_s[hit] = jitter_s * (seen_jitter_s / jitter_s) ** (1.4 * gain)
        self.evidence[hit], self.hits[hit], self.period_s[hit] = evidence, hits, period_s
        self.hit_share[hit] += 0.15 * (0.99 - self.hit_share[hit])
        self.misses_in_a_row[hit] = 0
        self._schedule(hit, now_s - 0.3 * error_s + period_s)
        established = evidence >= ESTABLISHED
        explained[row[established]] = True
        new = established & (before < ESTABLISHED)
        if new.any():
            self._claim_strays(now_s, (slot[new], fired[row[new]]))
        twice = where(np.bincount(row) > 1)
        if len(twice):
            self._drop_echoes(fired[twice], on_time[:, twice])
        return explained

    def _drop_echoes(self, cells: Ints, hit: Bools) -> None:
        """Of slots that a burst credited together, drop any that is a multiple of a sound one."""
        period_s, hit_share = self.period_s[:, cells], self.hit_share[:, cells]
        evidence, slots = self.evidence[:, cells], np.arange(SLOTS)[:, None]
        # The first axis is the sound slot, the second its echo.
        times = np.rint(period_s / np.maximum(period_s[:, None], 1))
        off_s = np.abs(period_s - times * period_s[:, None])
        echoes = (times > 1) | ((times == 1) & (slots > slots[:, None]))
        echoes &= hit & hit[:, None] & (times <= 4) & (off_s < 0.02 * period_s + 1)
        echoes &= (evidence[:, None] >= np.minimum(evidence, ESTABLISHED)) & (
            hit_share[:, None] > hit_share - 0.2
        )
        slot, row = np.nonzero(echoes.any(axis=0))
        self._drop((slot, cells[row]))

    def _claim_strays(self, now_s: float, slots: tuple[Ints, Ints]) -> None:
        """The bursts that led to a newly established rhythm turn out not to have been strays."""
        cells, period_s = slots[1], self.period_s[slots]
        age_s = now_s - self.stray_s[:, cells]
        off_beat_s = np.abs(age_s - np.rint(age_s / period_s) * period_s)
        kept = np.where(off_beat_s <= self._tolerance_s(slots), LONG_AGO_S, self.stray_s[:, cells])
        self.stray_s[:, cells] = -np.sort(-kept, axis=0)
        self.stray_count[cells] = (kept > LONG_AGO_S).sum(axis=0)

    def _search(self, now_s: float, tick_s: float, cells: Ints, rate: Floats) -> None:
        """Note a stray, and try its distance to each older stray as a period."""
        age_s = (now_s - self.stray_s.take(cells, axis=1)).astype(np.float32)
        self.stray_s[1:, cells] = self.stray_s[:-1, cells]
        self.stray_s[0, cells] = now_s
        self.stray_count[cells] = np.minimum(self.stray_count[cells] + 1, STRAYS)

        real = age_s < NEVER_S
        jitter_s = _first_jitter_s(age_s, tick_s)
        beats_s = _MULTIPLES * age_s
        error_s = np.abs(beats_s - age_s[:, None, None]).min(axis=0)
        support = _likelihood(error_s, jitter_s * _MULTIPLES**0.7, rate.astype(np.float32))
        on_record = beats_s <= (age_s * real).max(axis=0) + 3 * jitter_s
        evidence = _FIRST_GAP_EVIDENCE - _RANK_PENALTY + (support * on_record).sum(axis=0)
        # A period that a slot has just been credited for needs no second slot.
        period_s = self.period_s[:, None, cells]
        held = np.abs(self.due_s[:, None, cells] - now_s - period_s) <= 0.2 * period_s
        held = (held & (np.abs(period_s - age_s) <= 3 * jitter_s)).any(axis=0)
        evidence = np.where(real & ~held & (age_s >= 4 * tick_s), evidence, -np.inf)

        best, weakest = evidence.argmax(axis=0), self.evidence[:, cells].argmin(axis=0)
        rows = where(evidence.max(axis=0) > self.evidence[weakest, cells])
        best, new = best[rows], (weakest[rows], cells[rows])
        self.period_s[new], self.jitter_s[new] = age_s[best, rows], jitter_s[best, rows]
        # Short of established: the best of many guesses has to predict a burst first.
        self.evidence[new] = np.minimum(evidence[best, rows], 0.9 * ESTABLISHED)
        self.hit_share[new], self.hits[new], self.misses_in_a_row[new] = 0.85, 0, 0
        self._schedule(new, now_s + self.period_s[new])
