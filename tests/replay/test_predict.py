import csv

import numpy as np
import pyarrow.csv
import pyarrow.parquet
import pytest

from damond.replay import tables
from damond.traces import open_trace
from damond_policy.engine import Engine
from damond_policy.errors import InputError
from damond_policy.predict.analysis.points import in_probability
from damond_policy.predict.model import Model, probability
from damond_policy.settings import Settings
from testkit.traces import as_text, save, synthetic


def read(path):
    table = (pyarrow.csv.read_csv if path.suffix == ".csv" else pyarrow.parquet.read_table)(path)
    return {name: table[name].to_numpy() for name in table.column_names}


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_rows_hold_the_engines_scores_and_contributions_that_add_up(damond, short, name):
    damond("predict", short, "--out", short.parent / name, "--horizon", "30s", "--contributions")
    found, engine = read(short.parent / name), Engine(Model.load(), Settings(horizon_s=30))
    with open_trace(short) as trace:
        plans = [engine.step(tick.observation) for tick in trace]
    effects = [f"contrib_{each}" for each in (*engine.model.names, "bias")]
    assert list(found) == ["time_s", "start", "end", "p_hot", *effects]
    assert found["time_s"] == pytest.approx(np.repeat([plan.time_s for plan in plans], 12))
    assert (found["start"] == np.concatenate([plan.cells.start for plan in plans])).all()
    # A rest keeps the scores of the tick before it.
    fresh = [
        new
        for new, old in zip(plans, [None, *plans], strict=False)
        if not (old and new.p_hot is old.p_hot)
    ]
    scored = np.isin(found["time_s"].round(3), np.round([plan.time_s for plan in fresh], 3))
    assert scored.sum() > 100
    assert found["p_hot"][scored] == pytest.approx(np.hstack([p.p_hot for p in fresh]), abs=1e-9)
    assert sum(found[each] for each in effects) == pytest.approx(found["p_hot"], abs=1e-7)


def test_each_fast_snapshot_has_rows_that_know_nothing_of_later_ones(damond, tmp_path):
    texts = []
    for count in (45, 90):
        trace = save(tmp_path / "fast", as_text(synthetic(count, 8, interval_s=0.1)))
        damond("predict", trace, "--out", tmp_path / "out.csv")
        texts.append((tmp_path / "out.csv").read_text().splitlines())
    assert (texts[1][0], len(texts[1])) == ("time_s,start,end,p_hot", 1 + 90 * 8)
    assert texts[0][:-8] == texts[1][: 1 + 44 * 8]


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_a_second_target_names_the_earlier_rows_too(damond, record, tmp_path, name, monkeypatch):
    monkeypatch.setattr(tables, "_GROUP_VALUES", 50)
    trace = record({'a,"b" null': np.ones((9, 3)), "c": np.zeros((4, 2))})
    damond("predict", trace, "--out", tmp_path / name)
    found = read(tmp_path / name)
    assert list(found) == ["time_s", "start", "end", "p_hot", "target", "space"]
    assert found["target"].tolist() == ['a,"b" null'] * 27 + ["c"] * 8
    assert found["time_s"].tolist() == [*np.arange(9).repeat(3), *np.arange(4).repeat(2)]


def test_a_name_is_no_formula_in_csv(damond, record, tmp_path):
    trace = record({"=1+1": np.ones((1, 1)), "@a\nb": np.ones((1, 1))})
    damond("predict", trace, "--out", tmp_path / "out.csv")
    rows = csv.DictReader((tmp_path / "out.csv").read_text().splitlines())
    assert [row["target"] for row in rows] == ["'=1+1", "'@a\\nb"]


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_damage_halfway_leaves_the_earlier_output_as_it_was(damond, short, name):
    damond("predict", short, "--out", out := short.parent / name)
    earlier, lines = out.read_bytes(), short.read_text().splitlines(keepends=True)
    short.write_text("".join([*lines[:300], lines[300][:-20] + "x\n", *lines[301:]]))
    with pytest.raises(InputError, match="line 301"):
        damond("predict", short, "--out", out)
    assert (out.read_bytes(), set(short.parent.iterdir())) == (earlier, {short, out})


def test_an_unknown_extension_is_refused(damond, short):
    with pytest.raises(InputError, match=r"\.csv or \.parquet"):
        damond("predict", short, "--out", short.parent / "out.xlsx")


def test_points_keep_their_signs_and_add_up_even_where_effects_cancel():
    log_odds = np.array([[2, -2, -1], [0, 0, -1], [9, -1, -1], [-30, 1, -1]], float)
    points = in_probability(log_odds)
    assert points.sum(axis=1) == pytest.approx(probability(log_odds.sum(axis=1)))
    assert (np.sign(points[:, :-1]) == np.sign(log_odds[:, :-1])).all()
    assert points[:, -1] == pytest.approx(probability(np.float64(-1)))
