from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from damond_policy.errors import InputError
from damond_policy.predict.analysis.dependence import partial_dependence
from damond_policy.predict.features import COLUMN, NAMES
from damond_policy.training.behaviour import BEHAVIOURS
from damond_policy.training.blame import blame
from damond_policy.training.diagnostics import diagnose
from damond_policy.training.explanation import break_down, explain
from damond_policy.training.fit import fit
from damond_policy.training.scores import auc

TWIN, OTHER_TWIN, HELPER, NOISE = USED = ("mean_5", "mean_20", "phase", "since_last")


@pytest.fixture(scope="module")
def planted(workload):
    """Rows whose label follows two redundant features and a helper, and a model of them."""
    rng, rows = np.random.default_rng(0), workload.rows.at_most(3000)
    features = rng.normal(size=(len(rows), len(NAMES))).astype(np.float32)
    features[:, COLUMN[OTHER_TWIN]] = features[:, COLUMN[TWIN]] + rng.normal(0, 0.1, len(rows))
    signal = features[:, [COLUMN[name] for name in USED]] @ [2, 2, 1, 0]
    rows = replace(rows, features=features, hot=signal + rng.logistic(size=len(rows)) > 0)
    return fit(rows.features, rows.hot, names=USED), rows


def test_redundant_features_are_grouped_and_matter_more_together(planted):
    found = explain(*planted)
    by_name = {each.feature: each for each in found.importance}
    (group,) = found.groups
    assert group.features == [TWIN, OTHER_TWIN]
    assert group.permutation > by_name[TWIN].permutation + by_name[OTHER_TWIN].permutation
    assert found.importance[-1].feature == NOISE
    assert by_name[NOISE].permutation < 0.01 < by_name[HELPER].permutation
    assert sum(each.gain_share for each in found.importance) == pytest.approx(1)


def test_dependence_spans_the_middle_percentiles_with_fifty_curves(planted):
    model, rows = planted
    found = partial_dependence(model, rows.features, " Phase", curves=999)
    ends = np.percentile(rows.features[:, COLUMN[HELPER]], [2, 98])
    assert [found.values[0], found.values[-1]] == pytest.approx(ends, abs=0.02)
    assert np.shape(found.curves) == (50, len(found.values))
    assert found.mean[-1] > found.mean[0] + 0.15
    assert (any(found.impossible), found.linked) == (False, [])


def test_dependence_marks_values_that_contradict_a_linked_feature(planted):
    model, rows = planted
    found = partial_dependence(model, rows.features, TWIN)
    assert found.linked == [OTHER_TWIN]
    assert found.impossible[0]
    assert found.impossible[-1]


def test_a_mistyped_feature_gets_a_suggestion(planted):
    with pytest.raises(InputError, match="Did you mean phase"):
        partial_dependence(planted[0], planted[1].features, "phse")


def test_one_prediction_adds_up_from_the_average(workload):
    rows = workload.rows
    model = fit(rows.features, rows.hot)
    for row in rows.at_most(20).features:
        found = break_down(model, row)
        points = [each.points for each in found.effects]
        assert len(points) == 5
        assert np.abs(points).tolist() == sorted(np.abs(points), reverse=True)
        assert found.p_hot == pytest.approx(model.predict(row[None])[0])
        total = 100 * found.average + sum(points) + found.rest_points
        assert total == pytest.approx(100 * found.p_hot)
        log_odds = found.bias + sum(e.log_odds for e in found.effects) + found.rest_log_odds
        assert log_odds == pytest.approx(model.margin(row[None])[0])


@pytest.mark.parametrize("decimals", [0, 1, 9])
def test_auc_agrees_with_scikit_learn_whatever_the_ties(decimals):
    rng = np.random.default_rng(0)
    hot = rng.random(500) < 0.2
    p_hot = (0.7 * rng.random(500) + 0.3 * hot).round(decimals)
    assert auc(hot, p_hot) == pytest.approx(roc_auc_score(hot, p_hot), abs=1e-12)


def test_diagnostics_match_a_count_by_hand(workload):
    rows = replace(workload.rows[:5], hot=np.array([0, 0, 0, 1, 1], bool))
    found = diagnose(rows, np.array([0.05, 0.05, 0.75, 0.45, 1.0]))
    assert found.confusion == [[2, 1], [1, 1]]
    assert found.confusion_shares == [[0.4, 0.2], [0.2, 0.2]]
    assert [(each.precision, each.recall) for each in found.classes] == [(2 / 3, 2 / 3), (0.5, 0.5)]
    assert found.roc.area == pytest.approx(5 / 6)
    assert [each.rows for each in found.calibration] == [2, 0, 0, 0, 1, 0, 0, 1, 0, 1]


def test_scores_of_a_class_that_never_occurs_are_undefined(workload):
    rows = workload.rows[~workload.rows.hot]
    found = diagnose(rows, np.zeros(len(rows)))
    hot = found.classes[1]
    assert (hot.precision, hot.recall, hot.f1, found.roc, found.score.auc) == (None,) * 5


def test_a_residual_is_the_real_time_less_the_expected_one(workload):
    rows = workload.rows[np.isfinite(workload.rows.next_access_s)]
    rows.features[:, COLUMN["until_next"]] = rows.next_access_s - 3
    rows.features[::2, COLUMN["until_next"]] = 1e6
    found = diagnose(rows, rows.hot * 1.0).until_next
    assert found.rows == len(rows) // 2
    assert [each.mean_residual_s for each in found.deciles] == [3] * 10
    assert [(each.low, each.high) for each in found.histogram if each.rows] == [(2, 5)]


def test_excess_loss_blames_what_could_be_learned_and_raw_loss_what_could_not(planted, workload):
    rows = workload.rows[workload.rows.at_horizon(10) & (workload.rows.time_s > 150)]
    periodic, bursty = (rows.start >> 23 == block for block in (1, 2))
    reference = np.where(bursty, 0.5, np.where(rows.hot, 0.99, 0.01))
    p_hot = np.where(periodic, np.where(rows.hot, 0.7, 0.3), reference)
    found = blame(
        rows, p_hot, reference, lambda r: planted[0].contributions(r.features), ["a"], 200
    )
    assert (found.guilty.by, found.guilty.name) == ("behaviour", "periodic")
    assert {cell.start >> 23 for cell in found.worst_by_excess[:8]} == {1}
    assert {cell.start >> 23 for cell in found.worst_by_loss[:8]} == {2}
    assert {clue.feature for clue in found.clues} <= set(USED)
    for by in ("behaviour", "period", "time", "address"):
        assert sum(each.model.rows for each in found.slices if each.by == by) == len(rows)
    assert {"before 200 s", "15 to 30 s", BEHAVIOURS[0]} <= {each.name for each in found.slices}
