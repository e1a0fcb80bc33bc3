from dataclasses import replace

import numpy as np
import pytest

from damond_policy.cells import Cells
from damond_policy.errors import InputError
from damond_policy.observation import Observation
from damond_policy.predict.features import COLUMN
from damond_policy.predict.model import Model
from damond_policy.training import pipeline, verdict
from damond_policy.training.fit import Recipe, fit
from damond_policy.training.pipeline import Options, Training
from damond_policy.training.tail import Tail
from damond_policy.training.verdict import Replay, Replayed, judge, replay
from damond_policy.training.workloads import Sampling, collect, pooled

MIB = 1 << 20
PLAIN = Options(simulator=False, features=("accesses_t", "mean_100"))


def test_the_test_period_changes_neither_validation_nor_the_model(scene, workload, workload_of):
    changed = scene()
    changed[300:] = changed[300:, ::-1]
    options = replace(PLAIN, add=("next_in_horizons",), trials=2)
    first, second = (Training([each], [], options) for each in (workload, workload_of(changed)))
    known = first.validate()
    assert known.folds == second.validate().folds
    assert first.fit().text == second.fit().text
    assert known.tuning.best_log_loss <= known.tuning.default_log_loss
    assert (known.trial.added, known.trial.outcome) == (["next_in_horizons"], "better")


def test_each_workload_is_scored_by_a_model_that_never_saw_it(scene, workload, workload_of):
    other = workload_of(scene(seed=1), "b")
    contrary = replace(other, rows=replace(other.rows, hot=~other.rows.hot))
    found = Training([workload, contrary], [], PLAIN).validate().unseen
    assert [each.workload for each in found] == ["a", "b"]
    assert all(each.unseen.auc < 0.2 for each in found)


def test_a_model_of_a_subset_learns_from_no_other_label(workload):
    rows, recipe = workload.rows, Recipe(PLAIN.features)
    early = rows.time_s < 200
    contrary = replace(rows, hot=rows.hot ^ ~early)
    none, model = recipe.fit_each(rows, [rows.hot, early])
    assert none is None
    assert model.text == recipe.fit_each(contrary, [early])[0].text


def test_a_feature_that_leaks_everywhere_is_left_out_of_the_model(workload, monkeypatch):
    features = workload.rows.features.copy()
    features[:, COLUMN["mean_100"]] = workload.rows.hot
    leaky = replace(workload, rows=replace(workload.rows, features=features))
    assert Training([leaky], [], PLAIN).fit().names == PLAIN.features
    monkeypatch.setattr(pipeline, "simulated_rows", lambda seed: leaky.rows)
    assert Training([leaky], [], PLAIN).fit().names == ("accesses_t",)


def test_a_model_keeps_behaviours_and_horizons_that_its_traces_lack(workload, workload_of):
    simple = workload_of(np.tile([5, 0], (200, 8)))
    model, rows = Training([simple], [], Options()).fit(), workload.rows
    periodic = rows[(rows.start >> 23 == 1) & (rows.time_s > 150)]
    for some in (periodic[periodic.at_horizon(10)], periodic[periodic.horizon_s < 4]):
        assert ((model.predict(some.features) > 0.5) == some.hot).mean() > 0.9


@pytest.mark.parametrize(
    ("accesses", "message"),
    [
        (np.eye(60), "too little data: the longest trace lasts 59 s"),
        (np.eye(200, 2), "too little data: .* rows"),
        (np.zeros((200, 16)), "one class only: in 0 of"),
        (np.ones((200, 16)), "one class only"),
    ],
)
def test_data_that_cannot_teach_is_refused(workload_of, accesses, message):
    with pytest.raises(InputError, match=message):
        Training([workload_of(accesses)], [], Options())


@pytest.fixture(scope="module")
def models(workload):
    """A good model and a poor one."""
    return Model.load(), fit(workload.rows.features, workload.rows.hot, names=["mean_100"])


def replayed(refault_mib, saved=0.6, pageout_mib=1000, embedded_mib=400):
    new = Replayed(saved, refault_mib * MIB, pageout_mib * MIB)
    return Replay("a", 100, MIB, new, Replayed(0.6, embedded_mib * MIB, 1000 * MIB))


@pytest.mark.parametrize(
    ("replays", "use"),
    [
        ([replayed(300)], "new"),
        ([replayed(380)], "embedded"),
        ([replayed(0, embedded_mib=10)], "embedded"),
        ([replayed(0, embedded_mib=0)], "embedded"),
        ([replayed(300, saved=0.5)], "embedded"),
        ([replayed(300, pageout_mib=2000)], "embedded"),
        ([replayed(0), replayed(500)], "embedded"),
        ([], "embedded"),
    ],
)
def test_a_new_model_must_clearly_refault_less_at_no_other_cost(workload, models, replays, use):
    assert judge(workload.rows.at_most(3000), models[0], models[1:], 10, replays).use == use


def test_a_change_too_small_to_print_is_called_the_same(workload, models):
    rows, replays = workload.rows.at_most(1000), [replayed(0, pageout_mib=1001)]
    checks = judge(rows, models[0], models[1:], 10, replays).checks
    assert any("pages out about the same amount" in each.text for each in checks)


def test_a_model_that_ranks_no_better_loses_whatever_its_refaults(workload, models):
    for new in models:
        assert judge(workload.rows.at_most(3000), new, models, 10, [replayed(0)]).use == "embedded"


def test_each_workload_is_scored_by_the_model_that_is_deployed_for_it(workload, models):
    rows = pooled([replace(workload, rows=workload.rows.at_most(1000))] * 2)
    for index, model in enumerate(models):
        found = judge(rows[rows.workload == index], model, models, 10, [])
        assert found.test.new == found.test.embedded


def test_replay_compares_at_one_saving_over_the_test_period(workload, models):
    found = replay(workload, 250, models, 10, 0.5)
    assert found.scored_s == 149
    assert found.new.saved_share == pytest.approx(found.embedded.saved_share, abs=0.03)
    assert found.new.refault_bytes < found.embedded.refault_bytes


def test_replay_gives_the_same_figures_without_planning_the_distant_past(
    scene, observations, models, monkeypatch
):
    ticks, fewer = observations(scene(ticks=800)), Cells.uniform(28)
    ticks[50:150] = [replace(o, cells=fewer, accesses=o.accesses[:28]) for o in ticks[50:150]]
    (workload,) = collect("a", (("", each) for each in ticks), Sampling(max_rows=1000))
    quick = replay(workload, 600, models, 10, 0.4).new
    monkeypatch.setattr(verdict, "_SETTLE_S", np.inf)
    whole = replay(workload, 600, models, 10, 0.4).new
    assert quick.saved_share == pytest.approx(whole.saved_share, abs=0.01)
    assert quick.refault_bytes == pytest.approx(whole.refault_bytes, abs=5 * MIB)


def test_a_huge_target_has_reached_its_saving_before_the_verdict_scores_it():
    tail, cells = Tail(1 << 20), Cells.uniform(16, 16 << 30)
    for time_s in range(0, 4000, 5):
        tail.add(Observation(float(time_s), 5.0, cells, np.zeros(16, np.float32)))
    saved_shares = verdict._curve(tail, 3600, Model.load(), 10.0, 0.5)[:, 0]
    assert saved_shares.min() > 0.4
