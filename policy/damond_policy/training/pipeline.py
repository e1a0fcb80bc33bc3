"""From workloads to a judged model. Nothing before `Training.finish` sees the test period."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
from pydantic import JsonValue

from damond_policy.arrays import Floats
from damond_policy.errors import InputError
from damond_policy.predict.analysis.stored import DIAGNOSTICS_FILE, EXPLANATION_FILE, store
from damond_policy.predict.features import COLUMN, NAMES
from damond_policy.predict.model import Model
from damond_policy.training import leaks, validation
from damond_policy.training.blame import Blame, blame
from damond_policy.training.dataset import LabelledRows, sample
from damond_policy.training.diagnostics import Diagnostics, diagnose
from damond_policy.training.explanation import Explanation, explain
from damond_policy.training.fit import Recipe
from damond_policy.training.scores import Score, score
from damond_policy.training.simulator import simulate
from damond_policy.training.splits import TEST_SHARE, forward_folds, split_between, time_at
from damond_policy.training.validation import Trial, Tuning, cross_predict
from damond_policy.training.verdict import Verdict, judge, replay
from damond_policy.training.workloads import Workload, WorkloadRows, pooled

MIN_ROWS, MIN_CLASS_ROWS = 500, 20
MIN_HORIZONS = 12
"""How many horizons the longest trace must last, so that each fold outlasts its gap."""
_SIMULATED = ((1500, 1200), (1500, 1200), (1500, 1200), (5000, 300))
"""Ticks and cells of each program. The long one has the long periods."""
_SIMULATED_ROWS = 30_000
_SAVE_OF_COLD = 0.85


@dataclass(frozen=True)
class Options:
    horizon_s: float = 10.0
    seed: int = 0
    features: Sequence[str] = NAMES
    drop: Sequence[str] = ()
    add: Sequence[str] = ()
    trials: int = 0
    simulator: bool = True
    save_share: float | None = None
    """For the replay. By default, most of what is cold in each workload."""
    split_s: float | None = None


@dataclass(frozen=True)
class Unseen:
    """One workload's validation rows, scored by models with and without its past."""

    workload: str
    unseen: Score
    seen: Score


@dataclass(frozen=True)
class Validation:
    """All that is known before the test period."""

    rows: int
    simulated_rows: int
    features: list[str]
    leaks: leaks.Leaks
    tuning: Tuning | None
    folds: list[Score]
    trial: Trial | None
    unseen: list[Unseen]
    diagnostics: Diagnostics
    errors: Blame | None


@dataclass(frozen=True)
class Trained:
    model: Model
    validation: Validation
    verdict: Verdict
    explanation: Explanation

    def save(self, folder: Path) -> None:
        """Write the model and its reports, which name no address, into an existing folder."""
        model, known, explanation = self.model, self.validation, self.explanation
        model.save(folder)
        rows, source = known.diagnostics.score.rows, "out-of-fold predictions"
        parts = {"diagnostics": known.diagnostics, "folds": known.folds, "unseen": known.unseen}
        store(folder / DIAGNOSTICS_FILE, model, rows, source, **parts, verdict=self.verdict)
        rows, source = explanation.rows, "the test period"
        store(folder / EXPLANATION_FILE, model, rows, source, explanation=explanation)


@lru_cache(maxsize=1)
def simulated_rows(seed: int) -> LabelledRows:
    """Many behaviours at every horizon, so that a model doesn't forget what the traces lack."""
    parts = []
    for number, (ticks, cells) in enumerate(_SIMULATED, len(_SIMULATED) * seed):
        share = 1.3 * _SIMULATED_ROWS / (ticks * cells)
        parts.append(sample(simulate(number, ticks, cells), _SIMULATED_ROWS, number, share=share))
    return LabelledRows.join(parts)


class Training:
    """Checks its input when it is made; then `validate`, and at most one `finish`."""

    def __init__(
        self,
        workloads: Sequence[Workload],
        tests: Sequence[Workload],
        options: Options,
        doing: Callable[[str], object] = lambda step: None,
    ) -> None:
        """Without `tests`, the last quarter of each workload is the test period."""
        self.options, self._doing = options, doing
        _check_length(workloads, options.horizon_s)
        leaks.check_sides(workloads, tests)
        kept, repeats = leaks.without_repeats([each for each in workloads if len(each.rows)])
        self.workloads = [*kept, *(each for each in tests if len(each.rows))]
        if not kept or (tests and len(self.workloads) == len(kept)):
            raise InputError("too little data: no cell was watched for a whole horizon.")
        self.rows, self._test, self._test_s = _hold_back(self.workloads, len(kept), options)
        scored = self.rows[self.rows.at_horizon(options.horizon_s)]
        _check_classes(scored, options.horizon_s)
        doing("Checking for leaks")
        found = _check_columns(scored, options)
        self.leaks = replace(found, findings=repeats + found.findings)
        names = self._usable({*options.features, *options.add} - {*options.drop})
        self.recipe = Recipe(names, seed=options.seed)
        if options.simulator:
            doing("Simulating other programs")
            self.recipe = replace(self.recipe, background=simulated_rows(options.seed))

    def _usable(self, wanted: set[str]) -> list[str]:
        wanted -= {finding.subject for finding in self.leaks.findings if finding.left_out}
        if not wanted:
            raise InputError("no feature is left to train on.")
        return [name for name in NAMES if name in wanted]

    def validate(self) -> Validation:
        """Tune if asked, and judge the recipe on folds and on workloads that it hasn't seen."""
        options, rows = self.options, self.rows
        folds, tuning, trial = forward_folds(rows, options.horizon_s), None, None
        if not any(f.held_out.any() and self.recipe.can_fit(rows.hot[f.train]) for f in folds):
            raise InputError("too little data: no fold has both hot and cold rows before it.")
        if options.trials:
            tuning = validation.tune(self.recipe, rows, folds, options.trials, self._doing)
            self.recipe = replace(self.recipe, parameters=tuning.parameters)
        self._doing("Training on folds")
        seen = cross_predict(self.recipe, rows, folds)
        if options.drop or options.add:
            self._doing("Training on folds, without the change of features")
            base = replace(self.recipe, names=self._usable({*options.features}))
            was = cross_predict(base, rows, folds).scores
            trial = validation.judge_features(base.names, self.recipe.names, was, seen.scores)
        self._doing("Leaving each workload out")
        scored = ~np.isnan(seen.p_hot)
        unseen, errors = self._leave_out(seen.p_hot)
        return Validation(
            len(rows),
            len(self.recipe.background or ()),
            list(self.recipe.names),
            self.leaks,
            tuning,
            seen.scores,
            trial,
            unseen,
            diagnose(rows[scored], seen.p_hot[scored]),
            errors,
        )

    def _leave_out(self, p_seen: Floats) -> tuple[list[Unseen], Blame | None]:
        rows, names = self.rows, [each.name for each in self.workloads]
        splits = validation.workload_splits(rows, ~np.isnan(p_seen))
        without = cross_predict(self.recipe, rows, splits)
        unseen = []
        for index, name in enumerate(names):
            if (own := (rows.workload == index) & ~np.isnan(without.p_hot)).any():
                scores = (score(rows.hot[own], p[own]) for p in (without.p_hot, p_seen))
                unseen.append(Unseen(name, *scores))

        def contributions(some: WorkloadRows) -> Floats:
            group = some.workload % validation.MAX_GROUPS
            models = enumerate(without.models)
            return np.vstack([m.contributions(some.features[group == i]) for i, m in models if m])

        split_s = self.options.split_s
        return unseen, blame(rows, without.p_hot, p_seen, contributions, names, split_s)

    def fit(self) -> Model:
        """The model itself, trained on all that comes before the test period."""
        workloads: list[JsonValue] = [
            {
                "name": each.name,
                "fingerprint": each.fingerprint.digest,
                "trained_until_s": min(test_s, each.end_s),
            }
            for each, test_s in zip(self.workloads, self._test_s, strict=True)
        ]
        simulated = len(self.recipe.background or ())
        about = {"horizon_s": self.options.horizon_s, "simulated_rows": simulated}
        return self.recipe.fit(self.rows.features, self.rows.hot, **about, workloads=workloads)

    def finish(self, known: Validation, deployed: Sequence[Model]) -> Trained:
        """Train the model, and use the test period. `deployed` has a rival for each workload."""
        options, test = self.options, self._test
        self._doing("Training the model")
        model = self.fit()
        replays = []
        for index, workload in enumerate(self.workloads):
            self._doing(f"Replaying {workload.name}")
            own = test[(test.workload == index) & test.at_horizon(options.horizon_s)]
            if len(own):
                cold_share = float(np.average(~own.hot, weights=own.end - own.start))
                share = options.save_share or _SAVE_OF_COLD * cold_share
                test_s, models = self._test_s[index], (model, deployed[index])
                replays.append(replay(workload, test_s, models, options.horizon_s, share))
        if not replays:
            raise InputError("too little data: the test period has no row to score.")
        verdict = judge(
            test, model, deployed, options.horizon_s, [each for each in replays if each]
        )
        self._doing("Explaining the model")
        scored = test[test.at_horizon(options.horizon_s)]
        return Trained(model, known, verdict, explain(model, scored, seed=options.seed))


def _hold_back(
    workloads: Sequence[Workload], trained: int, options: Options
) -> tuple[WorkloadRows, WorkloadRows, list[float]]:
    """Training rows, test rows and when each workload's test begins.

    Workloads after the first `trained` are for the test alone.
    """
    rows = pooled(workloads)
    test_s = time_at(rows, 1 - TEST_SHARE, options.horizon_s)
    if trained < len(workloads):
        test_s = np.where(rows.workload < trained, np.inf, 0)
    training = rows[split_between(rows, test_s, np.inf, options.horizon_s).train]
    test = rows[rows.time_s >= test_s]
    leaks.check_windows(training, test)
    return training, test, test_s[rows.workload.searchsorted(np.arange(len(workloads)))].tolist()


def _check_columns(rows: LabelledRows, options: Options) -> leaks.Leaks:
    names = [name for name in NAMES if name in {*options.features, *options.add}]
    columns = [COLUMN[name] for name in names]
    check = partial(leaks.check_columns, rows.features[:, columns], rows.hot, names, options.seed)
    found = check()
    # Simulating takes seconds, and only a feature that would be left out needs the control.
    if any(finding.left_out for finding in found.findings):
        control = simulated_rows(options.seed).at_most(leaks.MAX_ROWS)
        return check((control.features[:, columns], control.hot))
    return found


def _check_length(workloads: Sequence[Workload], horizon_s: float) -> None:
    longest_s = max(each.duration_s for each in workloads)
    if longest_s < MIN_HORIZONS * horizon_s:
        raise InputError(
            f"too little data: the longest trace lasts {longest_s:.0f} s, and a horizon of "
            f"{horizon_s:g} s needs {MIN_HORIZONS * horizon_s:.0f} s. Record for longer."
        )


def _check_classes(rows: LabelledRows, horizon_s: float) -> None:
    if len(rows) < MIN_ROWS:
        raise InputError(
            f"too little data: {len(rows)} rows come before the test period, and training needs "
            f"{MIN_ROWS}. Record for longer."
        )
    hot = int(rows.hot.sum())
    if min(hot, len(rows) - hot) < MIN_CLASS_ROWS:
        raise InputError(
            f"one class only: in {hot:,} of {len(rows):,} rows the cell was accessed within "
            f"{horizon_s:g} s. Training needs {MIN_CLASS_ROWS} rows of each kind. Record while "
            "the program has both busy and idle memory."
        )
