"""One draw of the three workloads: each design of model, on each workload that it never saw."""

from dataclasses import dataclass

import numpy as np

from bench.reference import study
from bench.reference.generator import CHANGE_TICK, KINDS, REGION_BYTES, WORKLOADS, generate
from damond_policy.predict.model import Model
from damond_policy.training.blame import Blame, blame
from damond_policy.training.explanation import Explanation, explain
from damond_policy.training.pipeline import Options, Training
from damond_policy.training.scores import auc
from damond_policy.training.splits import TEST_SHARE
from damond_policy.training.workloads import Sampling, WorkloadRows, collect

COLUMNS = (*WORKLOADS, "scan regions")
NINE, TEN = "Nine features", "With until_next"
STRICT, DEFAULT = "damond train --no-simulator", "damond train"
_GIVEN_TICKS = int(study.TRAIN_BEFORE_S / (1 - TEST_SHARE))
"""`damond train` holds back the end of what it is given, so it learns from the study's period."""


@dataclass(frozen=True)
class Aucs:
    """An entry for each of `COLUMNS`."""

    unseen: list[float]
    seen: list[float]
    """By a model that also saw the past of the workload."""


@dataclass(frozen=True)
class Analysis:
    """Of the nine-feature model."""

    explanation: Explanation
    errors: Blame | None


class Draw:
    def __init__(self, seed: int) -> None:
        generated = {name: generate(name, seed) for name in WORKLOADS}
        own = {name: study.all_rows(each) for name, each in generated.items()}
        self._studied = {name: study.as_in_the_study(rows) for name, rows in own.items()}
        self._tests = {name: study.future(rows) for name, rows in own.items()}
        test = self._tests["analytics"]
        kinds = generated["analytics"].kinds[test.time_s.astype(int), test.start // REGION_BYTES]
        self._scan = kinds == KINDS.index("scan")
        self._given = {
            name: collect(name, (("", o) for o in each.observations(_GIVEN_TICKS)), Sampling(), 2)[
                0
            ]
            for name, each in generated.items()
        }
        self._models: dict[tuple[str, str | None], Model] = {}

    def model(self, design: str, without: str | None = None) -> Model:
        if (design, without) not in self._models:
            names = [name for name in WORKLOADS if name != without]
            if design in (NINE, TEN):
                features = study.NINE if design == NINE else study.TEN
                model = study.fit_reference([self._studied[name] for name in names], features)
            else:
                options = Options(simulator=design == DEFAULT)
                model = Training([self._given[name] for name in names], [], options).fit()
            self._models[design, without] = model
        return self._models[design, without]

    def _test(self, design: str, workload: str) -> WorkloadRows:
        rows = self._tests[workload]
        return study.as_in_the_study(rows) if design in (NINE, TEN) else rows

    def aucs(self, design: str) -> Aucs:
        def scores(seen: bool) -> list[float]:
            found = []
            for name in WORKLOADS:
                rows = self._test(design, name)
                p_hot = self.model(design, None if seen else name).predict(rows.features)
                found.append(auc(rows.hot, p_hot))
            found.append(auc(rows.hot[self._scan], p_hot[self._scan]))
            return [np.nan if each is None else each for each in found]

        return Aucs(scores(seen=False), scores(seen=True))

    def analysis(self) -> Analysis:
        seen, unseen = self.model(NINE), self.model(NINE, "analytics")
        rows = WorkloadRows.join([self._test(NINE, name) for name in WORKLOADS])
        test = self._test(NINE, "analytics")
        errors = blame(
            test,
            unseen.predict(test.features),
            seen.predict(test.features),
            lambda some: unseen.contributions(some.features),
            ["analytics"],
            CHANGE_TICK,
        )
        return Analysis(explain(seen, rows, ["phase"]), errors)
