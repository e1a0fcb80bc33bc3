"""Checks, before training, for anything that gives the answer away."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.model_selection import KFold

from damond_policy.arrays import Bools, Floats
from damond_policy.errors import InputError
from damond_policy.predict.analysis.dependence import bins_of
from damond_policy.training.scores import auc, has_both_classes
from damond_policy.training.workloads import Workload, WorkloadRows

MIN_ROWS, MAX_ROWS = 200, 10_000
SUSPECT_AUC, SUSPECT_LEAD = 0.95, 0.10
CERTAIN_AUC = CERTAIN_CORRELATION = 0.99
MISSING_GAP = 0.5
"""By how much the share of missing values may differ between the classes."""
_BINS, _FOLDS = 32, 5


@dataclass(frozen=True)
class Finding:
    """A column or a trace that looks like a leak."""

    subject: str
    kind: str
    """`exact`, `identifier`, `missingness`, `correlation`, `auc` or `same_trace`."""
    reason: str
    left_out: bool = False


@dataclass(frozen=True)
class Leaks:
    """What the check of the columns found."""

    checked: bool
    rows: int
    aucs: dict[str, float]
    """Of each column alone."""
    findings: list[Finding]


def check_columns(
    columns: Floats,
    hot: Bools,
    names: Sequence[str],
    seed: int = 0,
    control: tuple[Floats, Bools] | None = None,
) -> Leaks:
    """Score each column alone, and name those that are too good.

    On a very simple workload an honest column separates the classes exactly. With `control`, the
    same columns on other data, a column is left out only if it is at fault there too.
    """
    rng = np.random.default_rng(seed)
    kept = np.sort(rng.permutation(len(hot))[:MAX_ROWS])
    columns, hot = columns[kept], hot[kept]
    if len(hot) < MIN_ROWS or not has_both_classes(hot):
        return Leaks(False, len(hot), {}, [])
    aucs = {name: _auc_alone(columns[:, i], hot, seed) for i, name in enumerate(names)}
    ordinary = max((each for each in aucs.values() if each < SUSPECT_AUC), default=None)
    findings = []
    for i, name in enumerate(names):
        found = _fault(name, columns[:, i], hot, aucs[name])
        if found and control and not _fault(name, control[0][:, i], control[1], aucs[name]):
            found = None
        if found := found or _suspicion(name, columns[:, i], hot, aucs[name], ordinary):
            findings.append(found)
    return Leaks(True, len(hot), aucs, findings)


def _auc_alone(values: Floats, hot: Bools, seed: int) -> float:
    """Each row is scored by how hot its bin is in the other folds."""
    bins = bins_of(values, values, _BINS)
    fold_aucs = []
    for train, test in KFold(_FOLDS, shuffle=True, random_state=seed).split(bins):
        hits = np.bincount(bins[train], hot[train], bins.max() + 1)
        rate = (hits + hot[train].mean()) / (np.bincount(bins[train], minlength=len(hits)) + 1)
        fold_aucs.append(auc(hot[test], rate[bins[test]]))
    return float(np.mean([each for each in fold_aucs if each is not None] or 0.5))


def _fault(name: str, values: Floats, hot: Bools, alone: float) -> Finding | None:
    distinct, code = np.unique(values, return_inverse=True)
    if len(distinct) == len(values):
        in_order = len(np.unique(np.sign(np.diff(values)))) == 1
        if in_order or (alone < 0.6 and (values % 1 == 0).all()):
            return Finding(name, "identifier", "it numbers the rows and describes nothing", True)
    a_code = len(distinct) <= _BINS and not np.intersect1d(code[hot], code[~hot]).size
    if a_code or values[hot].min() > values[~hot].max() or values[hot].max() < values[~hot].min():
        return Finding(name, "exact", "it gives the label of every row", True)
    return None


def _suspicion(
    name: str, values: Floats, hot: Bools, alone: float, ordinary: float | None
) -> Finding | None:
    known = np.isfinite(values)
    missing = 1 - known[hot].mean(), 1 - known[~hot].mean()
    if abs(missing[0] - missing[1]) >= MISSING_GAP:
        reason = "it is missing in {:.0%} of hot rows and {:.0%} of cold ones".format(*missing)
        return Finding(name, "missingness", reason)
    if has_both_classes(hot[known]) and np.ptp(values[known]) > 0:
        correlation = np.corrcoef(values[known], hot[known])[0, 1]
        if abs(correlation) >= CERTAIN_CORRELATION:
            reason = f"its correlation with the label is {correlation:.3f}"
            return Finding(name, "correlation", reason)
    if alone >= CERTAIN_AUC:
        return Finding(name, "auc", f"alone it reaches an AUC of {alone:.3f}")
    if ordinary is not None and alone >= max(SUSPECT_AUC, ordinary + SUSPECT_LEAD):
        reason = f"alone it reaches an AUC of {alone:.3f}; the best ordinary column {ordinary:.3f}"
        return Finding(name, "auc", reason)
    return None


def without_repeats(workloads: Sequence[Workload]) -> tuple[list[Workload], list[Finding]]:
    """Of workloads that hold the same stretch of a recording, keep the longest."""
    kept: dict[int, Workload] = {}
    findings = []
    for index, workload in sorted(enumerate(workloads), key=lambda pair: -pair[1].duration_s):
        if twin := _twin(workload, list(kept.values())):
            reason = f"it repeats ticks of {twin.name}, so one would give away the other's test"
            findings.append(Finding(workload.name, "same_trace", reason, left_out=True))
        else:
            kept[index] = workload
    return [kept[index] for index in sorted(kept)], findings


def check_sides(training: Sequence[Workload], test: Sequence[Workload]) -> None:
    """Raise `InputError` if a test trace is also, wholly or partly, a training trace."""
    for workload in test:
        if twin := _twin(workload, training):
            same = twin.fingerprint.digest == workload.fingerprint.digest
            raise InputError(
                f"the test trace {workload.name} {'is the same as' if same else 'overlaps'} the "
                f"training trace {twin.name}, so the test would prove nothing. Name another, or "
                "leave out --test to hold back the last quarter of each trace."
            )


def check_windows(training: WorkloadRows, test: WorkloadRows) -> None:
    """Raise `InputError` if a training row's label looks into its workload's test period."""
    for workload in np.intersect1d(training.workload, test.workload):
        mine = training.workload == workload
        last_s = (training.time_s[mine] + training.horizon_s[mine]).max()
        first_s = test.time_s[test.workload == workload].min()
        if last_s >= first_s:
            raise InputError(
                f"the training and test windows overlap: labels reach {last_s:.0f} s, "
                f"and the test begins at {first_s:.0f} s."
            )


def _twin(workload: Workload, others: Sequence[Workload]) -> Workload | None:
    return next((o for o in others if o.fingerprint.overlaps(workload.fingerprint)), None)
