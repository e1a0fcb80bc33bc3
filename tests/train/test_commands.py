import csv
import json
import re
import subprocess
import sys

import numpy as np
import pytest
from typer.testing import CliRunner

from damond.cli.main import app
from damond.report.model.figures import feature_value
from damond.traces.recording import RecordingWriter
from damond.train import train
from damond_policy.cells import Cells
from damond_policy.errors import InputError
from damond_policy.observation import Observation
from damond_policy.predict.features import NAMES
from damond_policy.predict.model import Model
from damond_policy.predict.rhythm import NEVER_S
from damond_policy.settings import Settings
from testkit.traces import as_text, synthetic

HOSTILE = "<script>[red]\x1b.txt"
FEW = "--features=since_last,phase,until_next"


def damond(*words):
    if words[0] == "train" and "--config" not in words:  # Not this host's deployed models.
        words = *words, "--against=embedded"
    result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.fixture(scope="module")
def trace(tmp_path_factory):
    path = tmp_path_factory.mktemp("traces") / HOSTILE
    path.write_bytes(b"".join(as_text(synthetic(300, 40))))
    return path


@pytest.fixture(scope="module")
def trained(trace):
    folder = trace.with_name("model")
    return folder, json.loads(damond("train", trace, "--out", folder, FEW, "--json"))


def test_train_writes_a_model_with_dated_reports_that_hold_no_address(trained):
    folder, result = trained
    model = Model.load(folder)
    assert model.names == ("since_last", "phase", "until_next")
    assert result["verdict"]["use"] == "embedded"
    assert [(r["folder"], r["named_by"]) for r in result["compared_with"]] == [(None, "--against")]
    assert result["validation"]["diagnostics"]["score"]["rows"] < 300 * 40
    for name in ("diagnostics", "explanation"):
        text = (folder / f"{name}.json").read_text()
        stored = json.loads(text)
        assert (stored["format_version"], stored["model_sha256"]) == (1, model.manifest.sha256)
        assert stored["created"] > "2"
        assert stored["rows"] > 0
        assert stored[name]
        assert not re.search(r'0x7f|"start"', text)


def echoes(path, seed, ticks):
    """A faint access at a random time, and a strong one 25 s later: a pattern without a period."""
    first = np.random.default_rng(seed).random((ticks, 256)) < 0.005
    cells = Cells.uniform(256)
    with RecordingWriter(path) as writer:
        writer.begin("target", Settings(), "")
        for tick, accesses in enumerate(np.float32(first + 9 * np.roll(first, 25, axis=0))):
            writer.write("target", Observation(tick, 1, cells, accesses))
    return path


def test_a_model_that_learns_what_the_embedded_one_misses_is_recommended(tmp_path, monkeypatch):
    monkeypatch.setattr(train, "as_html", lambda *_: b"")
    past, future = echoes(tmp_path / "past", 1, 260), echoes(tmp_path / "future", 2, 150)
    (folder := tmp_path / "model").mkdir()
    Model.load().save(folder)
    quick = "--no-simulator", "--max-rows=16000", "--features=since_last,mean_100,horizon"
    text = damond("train", past, "--test", future, "--out", folder, "--replace", "--tune=1", *quick)
    assert text.startswith("Use the new model")
    assert len(text.splitlines()) < 40
    assert Model.load(folder).names == ("mean_100", "since_last", "horizon")

    # Once it is deployed, the same model again is no gain.
    (config := tmp_path / "damond.toml").write_text(
        'socket = "socket"\n[targets.db]\nunit = "target"\nmodel = "model"'
    )
    again = "--out", tmp_path / "again", "--config", config
    text = " ".join(damond("train", past, "--test", future, *again, "--tune=1", *quick).split())
    assert Model.load(folder).manifest.sha256[:12] in text
    assert text.startswith("Keep the deployed model")
    assert "as in the configuration." in text


def test_the_page_is_private_self_contained_and_escaped(trained):
    path = trained[0] / "report.html"
    page = path.read_text()
    assert path.stat().st_mode & 0o077 == 0
    assert "Keep the embedded model" in page
    assert "<script>" not in page
    assert "`" not in page
    assert set(re.findall(r'(?:src|href)="(\w+)', page)) == {"data"}


def test_explain_scores_a_model_only_on_rows_that_it_never_saw(trace, trained):
    found = json.loads(damond("explain", trace, "--model", trained[0], "--json"))
    assert len(found["trained_on"]) == 1
    assert found["rows"] < 0.3 * found["workloads"][0]["rows"]


def test_a_chosen_prediction_is_the_one_that_predict_makes(trace, tmp_path):
    damond("predict", trace, "--out", tmp_path / "p.csv")
    with (tmp_path / "p.csv").open() as file:
        row = max(csv.DictReader(file), key=lambda r: float(r["p_hot"]) * (1 - float(r["p_hot"])))
    place = "--at", float(row["time_s"]) - 0.01, "--address", hex(int(row["start"]) + 9)
    found = json.loads(damond("explain", trace, *place, "--feature", "PHASE", "--json"))
    assert found["prediction"]["breakdown"]["p_hot"] == pytest.approx(float(row["p_hot"]), abs=1e-4)
    assert [each["feature"] for each in found["explanation"]["dependence"]] == ["phase"]
    assert {each["feature"] for each in found["explanation"]["importance"]} <= set(NAMES)


def test_an_idle_trace_is_explained_with_dashes(tmp_path):
    idle = re.sub(rb": \d+ 7\n", b": 0 7\n", b"".join(as_text(synthetic(30, 8))))
    (path := tmp_path / "idle").write_bytes(idle)
    text = damond("explain", path, "--at=10s", "--html", page := tmp_path / "page.html")
    cells = re.sub(r"<.*?>|\s", " ", page.read_text())
    assert re.search(r"hot +0 \(0\.0%\) +0 \(0\.0%\) +- +- +-", cells)
    assert "The log-odds are exact" in text
    assert "can't be judged" in text


def test_explain_says_in_words_when_training_is_worth_a_try(tmp_path, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    text = damond("explain", echoes(tmp_path / "t", 1, 260), "--max-rows=4000")
    assert len(text.splitlines()) < 15
    assert "Try `damond train`." in " ".join(text.split()[:80])


def test_the_terminal_shows_the_dependence_that_is_asked_for(trace, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    text = damond("explain", trace, "--max-rows=1000", "--feature=phase", "--feature=since_last")
    curves = re.findall(r"^ +p_hot( +x?\d\.\d\d\b.*)$", text, re.MULTILINE)
    assert [len(each.split()) > 1 for each in curves] == [True] * 2


def test_a_trial_of_features_leaves_the_test_period_alone(trace):
    text = damond("train", trace, FEW, "--drop", "phase", "--no-simulator", "--validate-only")
    assert "Change of features: -phase" in text
    assert "The test period was not used" in text
    assert "need a second workload" in text
    assert len(text.splitlines()) < 50
    assert "\x1b" not in text


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "already holds a model"),
        ("--replace --test {trace}", "is the same as the training trace"),
        ("--replace --horizon 1min", "too little data"),
        ("--horizon 1s", "from 2s to 10min"),
        ("--drop phaze", "Did you mean phase"),
        ("--features phase --drop phase", "no feature is left"),
        ("--html {trace}", "already exists, and is not an earlier page"),
        ("--html {folder}/page.html", "inside the model's folder"),
        ("--replace missing.txt", "No such file"),
    ],
)
def test_a_refused_run_leaves_the_working_model(trace, trained, words, message):
    folder, result = trained
    before = sorted(trace.parent.rglob("*"))
    with pytest.raises(InputError, match=message):
        damond("train", trace, "--out", folder, *words.format(trace=trace, folder=folder).split())
    assert sorted(trace.parent.rglob("*")) == before
    assert Model.load(folder).manifest.sha256 == result["model_sha256"]


@pytest.mark.parametrize("name", ["since_last", "since_burst", "idle_in_horizons"])
def test_days_of_idleness_are_not_mistaken_for_no_value(name):
    assert feature_value(name, 3 * 86400.0) == "259,200"
    assert feature_value("until_next", NEVER_S) == feature_value("gap_due", -NEVER_S) == "none"


def test_partial_dependence_needs_no_extra():
    blocked = "import sys; sys.modules.update(sklearn=None, matplotlib=None, optuna=None); "
    code = (
        blocked
        + "import damond_policy.predict.analysis.dependence, damond_policy.predict.analysis.stored"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
