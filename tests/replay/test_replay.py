import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from damond import extras
from damond.audit.log import AuditLog
from damond.config.load import load_config
from damond.replay import verdict
from damond.replay.result import Figures
from damond.traces import open_trace
from damond.traces.recording import RecordingWriter
from damond_policy.decide.reasons import explain
from damond_policy.engine import Engine
from damond_policy.errors import DamondError, InputError
from damond_policy.observation import Feedback
from damond_policy.predict.model import Model
from damond_policy.replay.comparison import Outcome, refault_ratio
from damond_policy.settings import Settings
from testkit.traces import as_text, save, synthetic


def decisions(path):
    return [line for line in map(json.loads, path.read_text().splitlines()) if "action" in line]


def test_a_recurring_trace_is_helped_and_its_settings_are_a_valid_config(
    damond, periodic, tmp_path
):
    Model.load().save(tmp_path)
    options = "--save", "60%", "--horizon", "15s", "--model", tmp_path, "--json"
    result = json.loads(damond("replay", periodic, *options).stdout)
    assert (result["snapshots"], result["verdict"]["code"]) == (400, "helps")
    assert result["duration_s"] == pytest.approx(399 * 1.04)
    own, by_age = result["policies"]["damond"], result["policies"]["idle_age"]
    assert by_age["saved_share"] == pytest.approx(own["saved_share"])
    assert own["saved_share"] > 0.5
    assert "never have been resident" in result["verdict"]["text"]
    (tmp_path / "c.toml").write_text(result["verdict"]["config"])
    defaults = load_config(tmp_path / "c.toml").defaults
    assert (defaults.save_share, defaults.horizon_s, defaults.model) == (0.6, 15, tmp_path)


def test_decisions_on_the_first_half_do_not_depend_on_the_second(damond, periodic, tmp_path):
    lines = periodic.read_text().splitlines(keepends=True)
    (tmp_path / "half").write_text("".join(lines[: len(lines) // 2]))
    damond("replay", periodic, "--audit", tmp_path / "a")
    damond("replay", tmp_path / "half", "--audit", tmp_path / "b")
    whole, half = decisions(tmp_path / "a"), decisions(tmp_path / "b")
    assert {each["action"] for each in half} >= {"pageout", "prefetch"}
    assert half == [each for each in whole if each["time_s"] < 199.5 * 1.04]


def test_a_trace_that_ends_between_ticks_decides_and_predicts_as_a_longer_one(damond, tmp_path):
    snapshots = list(as_text(synthetic(700, 64, interval_s=0.1)))

    def outputs(count):
        path = save(tmp_path / "trace", snapshots[:count])
        damond("replay", path, "--save", "60%", "--audit", tmp_path / "audit")
        damond("predict", path, "--out", tmp_path / "out.csv")
        return (tmp_path / "audit").read_text(), (tmp_path / "out.csv").read_text()

    whole = outputs(700)
    for count in (296, 355):
        assert all(map(str.startswith, whole, outputs(count), strict=True))


def test_memory_is_counted_once_when_its_kdamond_restarts(damond, tmp_path):
    texts = as_text(synthetic(120, 16))
    texts = (text.replace(b" 4452 ", b" %d " % (4452 + i // 40)) for i, text in enumerate(texts))
    result = json.loads(damond("replay", save(tmp_path / "trace", texts), "--json").stdout)
    assert (len(result["targets"]), result["duration_s"]) == (3, pytest.approx(119 * 1.04))
    assert result["monitored_bytes"] == pytest.approx(16 << 20, rel=0.02)
    assert 0 < result["untouched_bytes"] < result["monitored_bytes"]


def test_memory_is_counted_once_when_a_recorded_target_restarts(damond, record):
    path = record({"first": np.zeros((41, 8)), "second": np.zeros((41, 8))})
    result = json.loads(damond("replay", path, "--json").stdout)
    assert (result["duration_s"], result["monitored_bytes"]) == (80, 8 << 20)


def test_a_budget_that_keeps_memory_in_ram_is_named(damond, record):
    accesses = np.zeros((600, 64))
    accesses[[150, 290, 520]] = 1
    told = damond("replay", record({"db": accesses}), "--stall-budget", "0.01%", "--json")
    assert "stall budget held the saving back" in " ".join(json.loads(told.stdout)["remarks"])


def test_a_target_too_large_to_leave_in_the_time_is_not_judged(damond, tmp_path):
    made = (
        replace(each, start=each.start % 2**32 * 1024, end=each.end % 2**32 * 1024)
        for each in synthetic(400, 64)
    )
    path = save(tmp_path / "trace", as_text(made))
    result = json.loads(damond("replay", path, "--stall-budget", "0.01%", "--json").stdout)
    assert "saving is understated" in " ".join(result["remarks"])
    assert result["verdict"]["code"] == "cannot_judge"


def test_shap_is_not_computed_unless_it_is_written(damond, short, monkeypatch):
    monkeypatch.delattr(Model, "contributions")
    assert "too short to judge" in damond("replay", short).stdout


def test_standard_input_gives_what_the_file_does(damond, short):
    command = [sys.executable, "-m", "damond", "replay", "-", "--json"]
    piped = subprocess.run(command, input=short.read_bytes(), capture_output=True, check=True)
    expected = json.loads(damond("replay", short, "--json").stdout)
    assert json.loads(piped.stdout) == expected | {"trace": "standard input"}
    assert expected["verdict"]["code"] == "cannot_judge"


def test_as_recorded_repeats_a_live_run_and_a_what_if_drops_its_feedback(
    damond, periodic, tmp_path
):
    model, path = Model.load(), tmp_path / "live.rec"
    engine, live, near = Engine(model, Settings(warmup_s=5)), [], np.ones(64, np.float32)
    near[::2] = 0
    with open_trace(periodic) as trace, RecordingWriter(path) as writer:
        for index, tick in zip(range(120), trace, strict=False):
            seen = replace(tick.observation, feedback=Feedback(near, (1 - near) / 2, near * 0))
            if index == 20:
                writer.begin("db", engine.settings, model.manifest.sha256, engine.state())
            if index == 60:
                engine.settings = Settings(save_share=0.7, horizon_s=20)
            if index >= 20:
                writer.configure("db", engine.settings, model.manifest.sha256)
                writer.write("db", seen)
            plan = engine.step(seen)
            AuditLog(live.append).decisions("db", explain(plan, model) * (index >= 20))
    output = damond("replay", path, "--as-recorded", "--audit", tmp_path / "a").stdout
    assert decisions(tmp_path / "a") == list(map(json.loads, b"".join(live).splitlines())) != []
    assert "The live run freed 10 MiB" in output
    damond("replay", path, "--audit", tmp_path / "b")
    assert any(each["end"] - each["start"] > 1 << 20 for each in decisions(tmp_path / "b"))


def test_each_target_has_its_own_engine_and_figures(damond, record):
    path = record({"busy": np.ones((320, 8)), "idle": np.zeros((320, 24))})
    result = json.loads(damond("replay", path, "--json").stdout)
    saved = {
        name: each["policies"]["damond"]["saved_share"] for name, each in result["targets"].items()
    }
    assert saved == {"busy": 0, "idle": 1}
    assert result["policies"]["damond"]["saved_share"] == 0.75
    assert (result["verdict"]["code"], result["remarks"]) == ("no_better", [])


@pytest.mark.parametrize(
    ("saved_share", "own_bytes", "baseline_bytes", "code", "words"),
    [
        (0.5, 100, 1000, "helps", "10.0x fewer refaults"),
        (0.5, 0, 1000, "helps", "no refaults"),
        (0.5, 950, 1000, "no_better", "foreseen"),
        (0.5, 1, 5, "no_better", "almost nothing comes back"),
        (0.5, 2000, 1000, "worse", "would not help: an idle age of 40 s"),
        (0.01, 0, 1000, "nothing_to_save", "would not help"),
    ],
)
def test_the_verdict_says_whether_damond_helps(saved_share, own_bytes, baseline_bytes, code, words):
    own = Outcome(saved_share, 1000, own_bytes, 0.002, 0, 0, 0, 0)
    baseline = replace(own, refault_bytes=baseline_bytes, age_s=40)
    policies = {"damond": own, "idle_age": baseline, "oracle": own}
    figures = Figures(600, 2000, 0, policies, refault_ratio(policies), None, None)
    found = verdict.judge(figures, Settings(save_share=0.5), True, None)
    assert found.code == code
    assert words in found.text
    assert ("over the default budget" in found.text) == bool(found.config)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--save", "50%", "--stall-budget", "1%"], "not both"),
        (["--horizon", "1s"], "from 2s to 10min"),
        (["--stall-budget", "0%"], "more than 0%"),
        (["--page-cost", "6"], "like 6us"),
        (["--as-recorded"], "needs a recording"),
        (["--as-recorded", "--save", "5%"], "from the recording"),
        (["--audit", "x", "--html", "x"], "the same file"),
        (["other", "--html", "x"], "about one trace"),
        (["--audit", "short.txt"], "short.txt already exists"),
    ],
)
def test_bad_usage_is_named_and_writes_nothing(damond, short, monkeypatch, options, message):
    monkeypatch.chdir(short.parent)
    before = short.read_bytes()
    with pytest.raises(InputError, match=message):
        damond("replay", short, *options)
    assert (list(short.parent.iterdir()), short.read_bytes()) == ([short], before)


def test_a_missing_extra_is_named_before_any_work(damond, tmp_path, monkeypatch):
    monkeypatch.setattr(extras, "find_spec", lambda name: None)
    with pytest.raises(DamondError, match="--html needs the `analysis` extra"):
        damond("replay", "absent", "--html", tmp_path / "page.html")


def test_a_browser_runs_the_page_and_shows_names_as_text(damond, record, tmp_path):
    name, page = "</script><img src=x onerror=alert(1)>$\\x$", tmp_path / "page.html"
    bursts = np.arange(200)[:, None] % 25 == np.zeros(16)
    damond("replay", record({name: bursts, "other": np.zeros((5, 2))}), "--html", page)
    flags = "headless disable-gpu disable-background-networking disable-component-update"
    flags += " no-first-run dump-dom enable-logging=stderr" + " no-sandbox" * (os.geteuid() == 0)
    browser = [shutil.which("chromium") or "chromium", f"--user-data-dir={tmp_path / 'profile'}"]
    command = [*browser, *(f"--{flag}" for flag in flags.split()), page.as_uri()]
    shown = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "CONSOLE" not in shown.stderr
    assert 'aria-live="polite">prefetched ' in shown.stdout
    assert "<td>all other features</td>" in shown.stdout
    assert "&lt;img src=x" in shown.stdout
    assert "<img src=x" not in shown.stdout


def test_the_demo_compares_and_explains_within_80_columns(damond):
    output = damond("demo").stdout
    words = " ".join(output.split())
    for expected in ("scripted load in an emulated guest", "oracle", "prefetched", "would help"):
        assert expected in words
    assert max(map(len, output.splitlines())) <= 80


def test_a_target_without_cells_is_replayed_drawn_and_predicted(damond, record, tmp_path):
    path = record({"empty": np.zeros((5, 0))})
    assert "can't tell" in damond("replay", path, "--html", tmp_path / "page.html").stdout
    assert "one with <code>damond record</code>, or" in (tmp_path / "page.html").read_text()
    damond("predict", path, "--out", tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == "time_s,start,end,p_hot\n"


def test_a_page_beside_an_exabyte_is_replayed(damond, tmp_path):
    row = "kdamond.0 1 [0] 1.0: damon_aggregated: target_id=0 nr_regions=2 {}-{}: 0 0\n"
    (tmp_path / "trace").write_text(row.format(0, 4096) + row.format(4096, 1 << 60))
    assert json.loads(damond("replay", tmp_path / "trace", "--json").stdout)["snapshots"] == 1


def test_replay_loads_no_library_that_only_training_or_the_audit_log_needs(short):
    command = [sys.executable, "-X", "importtime", "-m", "damond", "replay", short]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "damond_policy.predict.trees" in imports
    assert not [name for name in ("sklearn.base", "scipy", "structlog") if name in imports]
