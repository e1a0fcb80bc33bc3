"""From an account's sums to figures, with the baselines brought to damond's saving."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from damond_policy.arrays import Floats
from damond_policy.replay import ledger
from damond_policy.replay.ledger import FAR, REFAULT
from damond_policy.settings import COST_BYTES

MAX_COUNTED_RATIO = 20.0


@dataclass(frozen=True)
class Outcome:
    """What one policy did in the scored time."""

    saved_share: float
    saved_bytes: int
    refault_bytes: int
    stall_share: float
    """Of a target's time, at each refaulted page's cost in its tier."""
    promotion_share_per_min: float
    """What came back, by refault or prefetch, as a share of the monitored memory."""
    pageout_bytes: int
    prefetch_bytes: int
    wasted_prefetch_bytes: int
    """Prefetched, and then not used for a whole horizon."""
    age_s: float | None = None


@dataclass(frozen=True)
class Point:
    """One setting of a policy."""

    saved_share: float
    refault_bytes: int
    age_s: float | None


@dataclass(frozen=True)
class Charges:
    """What one source's refaults cost, in multiples of `page_cost_s`."""

    own: float
    """damond's mean."""
    dearness: Floats
    least_idle_s: Floats
    """Both for each tier. The other policies move a cell on when it has been idle this long."""

    def of_peer(self, refault_bytes: float, ages: Floats) -> float:
        """Bytes times their dearness. Exact for an idle age, and at most this for the others.

        `ages` is the idle-age sweep, whose refaults at an age are all that were at least as old.
        """
        older_bytes = np.interp(self.least_idle_s[1:], ledger.AGES_S, ages[REFAULT, :-1])
        dearer = np.diff(self.dearness) @ np.minimum(older_bytes, refault_bytes)
        return float(refault_bytes * self.dearness[0] + dearer)


def position_saving(sums: Floats, far: float) -> float:
    """The setting at which a sweep saves `far` byte-seconds. A fraction mixes two settings."""
    return float(np.interp(-far, -sums[FAR], np.arange(sums.shape[1])))


def at(sums: Floats, position: float) -> Floats:
    """A sweep's sums, interpolated between two settings."""
    low = min(int(position), sums.shape[-1] - 2)
    return sums[..., low] + (position - low) * (sums[..., low + 1] - sums[..., low])


class Comparison:
    """The policies side by side, over the scored rows of one or more sources."""

    def __init__(self, rows: Sequence[np.ndarray], page_cost_s: float, stretch: float = 1) -> None:
        """Where sources follow one another, all last `stretch` times as long as the longest."""
        flat = sum(row.reshape(1).view(float) for row in rows)
        self.row = np.asarray(flat).view(rows[0].dtype).reshape(())
        self.scored_s = stretch * max(float(row["watched_s"]) for row in rows)
        self._rows, self._page_cost_s = rows, page_cost_s
        self._monitored = float(self.row["monitored"])
        self.monitored_bytes = round(_over(self._monitored, self.scored_s))
        self._ages, self._lru = ledger.swept(self.row["idle_age"]), ledger.swept(self.row["lru"])

    def policies(self, charges: Sequence[Charges] = ()) -> dict[str, Outcome]:
        """`idle_age` and `lru` are at damond's saving; `damon_reclaim` is idle age at 120 s.

        `charges` has one for each source. Without it, every page costs `page_cost_s`.
        """
        own, ages_s = self.row["damond"][0], ledger.AGES_S
        position = position_saving(self._ages, own[FAR])
        age_s = float(np.interp(position, np.arange(len(ages_s)), ages_s)) if own[FAR] else None
        lru_position = position_saving(self._lru, own[FAR])

        def peers(row: np.ndarray, ages: Floats) -> dict[str, Floats]:
            return {
                "idle_age": at(ages, position),
                "lru": at(ledger.swept(row["lru"]), lru_position),
                "damon_reclaim": ages[:, ledger.RECLAIM_INDEX],
                "oracle": row["oracle"],
            }

        totals = {"damond": own, **peers(self.row, self._ages)}
        extra_bytes = dict.fromkeys(totals, 0.0)
        for row, each in zip(self._rows, charges, strict=False):
            if (each.dearness == 1).all() and each.own == 1:
                continue
            extra_bytes["damond"] += row["damond"][0, REFAULT] * (each.own - 1)
            for name, sums in peers(row, ages := ledger.swept(row["idle_age"])).items():
                extra_bytes[name] += each.of_peer(sums[REFAULT], ages) - sums[REFAULT]
        named_s = {"idle_age": age_s, "damon_reclaim": ledger.RECLAIM_AGE_S}
        return {n: self._outcome(totals[n], extra_bytes[n], named_s.get(n)) for n in totals}

    def curves(self) -> dict[str, list[Point]]:
        """Saving against refaults for each policy that has a setting, by rising saving."""
        return {
            "damond": self._curve(self.row["damond"].T),
            "idle_age": self._curve(self._ages, ledger.AGES_S.tolist()),
            "lru": self._curve(self._lru),
        }

    def live(self) -> Point | None:
        """What a live tier measured while the trace was recorded, if one acted."""
        return self._point(self.row["live"], None) if self.row["live"].any() else None

    def _curve(self, sums: Floats, ages_s: Sequence[float] = ()) -> list[Point]:
        distinct = np.unique(sums[FAR], return_index=True)[1].tolist()
        return [self._point(sums[:, i], ages_s[i] if i < len(ages_s) else None) for i in distinct]

    def _point(self, sums: Floats, age_s: float | None) -> Point:
        return Point(_over(sums[FAR], self._monitored), round(sums[REFAULT]), age_s)

    def _outcome(self, sums: Floats, extra_bytes: float, age_s: float | None) -> Outcome:
        far, refault, pageout, prefetch, wasted = sums.tolist()
        stall_s = (refault + extra_bytes) / COST_BYTES * self._page_cost_s
        return Outcome(
            saved_share=_over(far, self._monitored),
            saved_bytes=round(_over(far, self.scored_s)),
            refault_bytes=round(refault),
            stall_share=_over(stall_s, self.row["watched_s"].item()),
            promotion_share_per_min=_over(60 * (refault + prefetch), self._monitored),
            pageout_bytes=round(pageout),
            prefetch_bytes=round(prefetch),
            wasted_prefetch_bytes=round(wasted),
            age_s=age_s,
        )


def _over(part: float, whole: float) -> float:
    return float(part / whole) if whole else 0.0


def refault_ratio(policies: dict[str, Outcome]) -> float:
    """How many times fewer refaults damond has than idle age: infinite if it alone has none."""
    own, baseline = policies["damond"].refault_bytes, policies["idle_age"].refault_bytes
    return baseline / own if own else math.inf if baseline else 1.0


def mean_ratio(ratios: Iterable[float]) -> float | None:
    """The geometric mean. No ratio counts for more than 20, or for less than a twentieth."""
    counted = np.clip(list(ratios), 1 / MAX_COUNTED_RATIO, MAX_COUNTED_RATIO)
    return float(np.exp(np.log(counted).mean())) if len(counted) else None
