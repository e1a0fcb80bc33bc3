"""Finding and following the periods of a cell's bursts, several at once and of any length.

Each cell has a few rhythm slots and a list of *strays*: the latest bursts that no established
rhythm explains. A new stray is tried against the older ones, and the period that lines most of them
up takes the weakest slot. A slot's *evidence* is the log-odds that it is a rhythm and not chance.
Because explained bursts stay out of the list, an hourly job is found beneath one that runs every
few seconds. Work is done only for the cells that begin a burst or miss one.

`cells` and `fired` are indexes of cells, `slots` pairs each with a slot, and a rate is per second.
"""

import numpy as np

from damond_policy.arrays import Bools, Floats, Ints, where
from damond_policy.stateful import Stateful, per_cell

SLOTS, STRAYS = 3, 12  # For each cell: they bound its memory and the cost of a search.
LONG_AGO_S = -1e9  # Stands for an event that never happened,
NEVER_S = 1e6  # and for a time that isn't expected to come.

# Evidence, in log-odds.
ESTABLISHED = 2.0  # From here on, a slot explains its bursts.
_DROPPED, _MAX_EVIDENCE = -3.0, 9.0  # The cap lets a few misses end even an old rhythm.
_FIRST_GAP_EVIDENCE = -0.5  # One gap alone is likelier chance,
_RANK_PENALTY = np.log(np.arange(1, STRAYS + 1, dtype=np.float32))[:, None]  # more so a long one.
_MAX_GUESS_EVIDENCE = 0.9 * ESTABLISHED  # The best of many guesses has to predict a burst first.
_MISS_CHANCE = 0.2  # Sampling may not see a burst that came.
_T_PEAK = 0.37  # The peak density of Student's t with 3 degrees, whose tails forgive an outlier.
_MISS_CEILING = 1.1  # Less the hit share, the odds of a miss. Over 1, so that none is fatal.
_PRIOR_STRAY_GAP_S = 900  # One more stray in this time keeps a clean cell from proving too much.
PRIOR_WATCH_S = 10  # Added to the time watched, so that a young cell's rates stay low.

# Timing. Jitter is the scale of a burst's error, in seconds.
_FIRST_JITTER_TICKS, _FIRST_JITTER_PERIODS = 0.6, 0.015  # Ticks round times, and timers drift.
_MIN_JITTER_TICKS = 0.5  # No burst is timed better than its tick.
_JITTER_PER_ERROR = 1.4  # Averaging logs runs low, so each error is scaled up.
_LOGISTIC_PER_JITTER = 0.7  # The scale of the logistic curve that stands in for the t's.
_WINDOW_JITTERS, _WINDOW_PERIODS = 4, 0.3  # On time is within both, so windows never overlap.
_MAX_CHANCE_BEATS = 0.25  # Other rhythms' bursts in half a window, past which a hit says nothing.

# Learning: shares of an error that one burst corrects, and the share of bursts that come.
_MIN_GAIN = 0.15  # The first hits say most about the period; later ones still follow drift.
_JITTER_GAIN = 1.4  # Times the period's, as jitter begins as a mere guess.
_PHASE_KEPT = 0.3  # One late burst doesn't move the schedule all the way.
_FIRST_HIT_SHARE, _MAX_HIT_SHARE = 0.85, 0.99  # No rhythm is ever certain.
_HIT_GAIN, _KEPT_PER_MISS = 0.15, 0.88  # The hit share remembers about eight bursts.

# Searching, and dropping echoes: slots whose period is a multiple of another's.
_MAX_MULTIPLE = 4  # In periods. Further off, the strays on record run out.
_MULTIPLES = np.arange(2, _MAX_MULTIPLE + 1, dtype=np.float32)[:, None, None]
_JITTER_GROWTH = 0.7  # A power of the multiple, between a random walk's and a wrong period's.
_SAME_JITTERS = 3  # Gaps this close are taken for the same.
_JUST_CREDITED_PERIODS = 0.2  # A slot whose period began this close to now took this burst.
_MIN_PERIOD_TICKS = 4  # Faster bursts run into each other.
_ECHO_PERIODS, _ECHO_S = 0.02, 1  # How far off a multiple may be, for drift and for rounding.
_ECHO_HIT_SHARE = 0.2  # A multiple that hits this much more often is a rhythm of its own.


def _likelihood(error_s: Floats, jitter_s: Floats, stray_rate: Floats) -> Floats:
    """The log of how much likelier a burst this far off time is under a rhythm than by chance."""
    density = _T_PEAK / jitter_s / (1 + (error_s / jitter_s) ** 2 / 3) ** 2
    return np.log(_MISS_CHANCE + (1 - _MISS_CHANCE) * density / stray_rate)


def _sigmoid(x: Floats) -> Floats:
    return 0.5 + 0.5 * np.tanh(0.5 * x)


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
        rate = self.stray_rate(now_s, fired, watched_s) + 1 / (_PRIOR_STRAY_GAP_S + watched_s)
        stray = ~self._match(now_s, tick_s, fired, rate)
        if stray.any():
            self._search(now_s, tick_s, fired[stray], rate[stray])

    def stray_rate(self, now_s: float, cells: Ints | slice, watched_s: Floats) -> Floats:
        """Unexplained bursts per second."""
        span_s = np.minimum(now_s - self.stray_s[-1, cells], watched_s)
        rate: Floats = self.stray_count[cells] / (span_s + PRIOR_WATCH_S)
        return rate

    def chances(self, until_s: Floats, cells: Ints | slice, horizon_s: Floats | float) -> Floats:
        """Per slot, the chance that its burst comes within the horizon, if it has not yet."""
        scale = _LOGISTIC_PER_JITTER * self.jitter_s[:, cells]
        confidence = self.confidence[:, cells]
        passed = confidence * _sigmoid(-until_s / scale)
        within = confidence * _sigmoid((horizon_s - until_s) / scale)
        chances: Floats = (within - passed) / (1 - passed)
        return chances

    def _schedule(self, slots: tuple[Ints, Ints], due_s: Floats) -> None:
        self.due_s[slots] = due_s
        self.missed_after_s[slots] = due_s + self._tolerance_s(slots)
        self.confidence[slots] = _sigmoid(self.evidence[slots]) * self.hit_share[slots]

    def _tolerance_s(self, slots: tuple[Ints | slice, Ints]) -> Floats:
        jitter_s, period_s = self.jitter_s[slots], self.period_s[slots]
        return np.minimum(_WINDOW_JITTERS * jitter_s, _WINDOW_PERIODS * period_s)

    def _drop(self, slots: tuple[Ints, Ints]) -> None:
        self.period_s[slots], self.evidence[slots], self.confidence[slots] = 0, _DROPPED, 0
        self.due_s[slots] = self.missed_after_s[slots] = -LONG_AGO_S

    def pass_missed(self, now_s: float, *, penalize: bool) -> None:
        """Move on from the bursts that haven't come in time. It precedes each `update`."""
        missed = where(self.missed_after_s < now_s)
        if not len(missed):
            return
        late = slot, cell = np.divmod(missed, len(self.stray_count))
        if penalize:
            self.misses_in_a_row[late] += 1
            # Sampling often misses some cells' bursts; there, one more miss says little.
            penalty = np.log(_MISS_CEILING - self.hit_share[late])
            self.evidence[late] += penalty * np.sqrt(self.misses_in_a_row[late])
            self.hit_share[late] *= _KEPT_PER_MISS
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
        beat_s = np.maximum(self.period_s[:, fired], 1)
        beats = (self.evidence[:, fired] >= ESTABLISHED) / beat_s
        others_due = (beats * on_time).sum(axis=0) - beats * on_time
        on_time &= tolerance_s * others_due < _MAX_CHANCE_BEATS
        slot, row = np.nonzero(on_time)
        if not len(row):
            return explained
        hit, error_s = (slot, fired[row]), errors_s[slot, row]
        before, jitter_s = self.evidence[hit], self.jitter_s[hit]
        chance_rate = (rate + beats.sum(axis=0))[row] - beats[slot, row]
        evidence = np.minimum(before + _likelihood(error_s, jitter_s, chance_rate), _MAX_EVIDENCE)
        hits = self.hits[hit] + 1
        gain = np.maximum(1 / (hits + 1), _MIN_GAIN)
        period_s = self.period_s[hit] + gain * error_s / (1 + self.misses_in_a_row[hit])
        seen_jitter_s = np.hypot(_JITTER_PER_ERROR * error_s, _MIN_JITTER_TICKS * tick_s)
        self.jitter_s[hit] = jitter_s * (seen_jitter_s / jitter_s) ** (_JITTER_GAIN * gain)
        self.evidence[hit], self.hits[hit], self.period_s[hit] = evidence, hits, period_s
        self.hit_share[hit] += _HIT_GAIN * (_MAX_HIT_SHARE - self.hit_share[hit])
        self.misses_in_a_row[hit] = 0
        self._schedule(hit, now_s - _PHASE_KEPT * error_s + period_s)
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
        sound_s = period_s[:, None]
        divisor_s = np.maximum(sound_s, 1)
        ratio = period_s / divisor_s
        times = np.rint(ratio)
        off_s = np.abs(period_s - times * sound_s)
        echoes = (times > 1) | ((times == 1) & (slots > slots[:, None]))
        echoes &= hit & hit[:, None] & (times <= _MAX_MULTIPLE)
        echoes &= off_s < _ECHO_PERIODS * period_s + _ECHO_S
        echoes &= evidence[:, None] >= np.minimum(evidence, ESTABLISHED)
        echoes &= hit_share[:, None] > hit_share - _ECHO_HIT_SHARE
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
        count = self.stray_count[cells] + 1
        self.stray_count[cells] = np.minimum(count, STRAYS)

        real = age_s < NEVER_S
        jitter_s = _FIRST_JITTER_TICKS * tick_s + _FIRST_JITTER_PERIODS * age_s
        beats_s, spread_s = _MULTIPLES * age_s, jitter_s * _MULTIPLES**_JITTER_GROWTH
        error_s = np.abs(beats_s - age_s[:, None, None]).min(axis=0)
        support = _likelihood(error_s, spread_s, rate.astype(np.float32))
        on_record = beats_s <= (age_s * real).max(axis=0) + _SAME_JITTERS * jitter_s
        evidence = _FIRST_GAP_EVIDENCE - _RANK_PENALTY + (support * on_record).sum(axis=0)
        # A period that a slot has just been credited for needs no second slot.
        period_s = self.period_s[:, None, cells]
        began_s = self.due_s[:, None, cells] - now_s - period_s
        held = np.abs(began_s) <= _JUST_CREDITED_PERIODS * period_s
        held = (held & (np.abs(period_s - age_s) <= _SAME_JITTERS * jitter_s)).any(axis=0)
        evidence = np.where(real & ~held & (age_s >= _MIN_PERIOD_TICKS * tick_s), evidence, -np.inf)

        best, weakest = evidence.argmax(axis=0), self.evidence[:, cells].argmin(axis=0)
        rows = where(evidence.max(axis=0) > self.evidence[weakest, cells])
        best, new = best[rows], (weakest[rows], cells[rows])
        self.period_s[new], self.jitter_s[new] = age_s[best, rows], jitter_s[best, rows]
        self.evidence[new] = np.minimum(evidence[best, rows], _MAX_GUESS_EVIDENCE)
        self.hit_share[new], self.hits[new], self.misses_in_a_row[new] = _FIRST_HIT_SHARE, 0, 0
        self._schedule(new, now_s + self.period_s[new])
