"""No output option destroys a file of the user's."""

from pathlib import Path

import pyarrow.parquet
import pytest

from damond.audit.log import LiveAuditLog
from damond_policy.errors import InputError

RELEASED = Path(__file__).parent.parent / "released/0.1.0"
REPEATABLE = [
    ("replay --audit", "out.jsonl"),
    ("replay --html", "out.html"),
    ("predict --out", "out.csv"),
    ("predict --contributions --out", "out.csv"),
    ("predict --out", "out.parquet"),
]
OTHERS = [
    ("export --out", "out.data"),
    ("explain --html", "out.html"),
    ("train --validate-only --html", "out.html"),
]


def refused(damond, words, trace, out):
    before = out.read_bytes()
    with pytest.raises(InputError, match=f"{out.name} already exists"):
        damond(*words.split(), out, trace)
    return out.read_bytes() == before


@pytest.mark.parametrize(("words", "name"), [*REPEATABLE, *OTHERS])
def test_no_input_config_recording_model_or_live_log_is_replaced(damond, short, words, name):
    out = short.parent / name
    LiveAuditLog(out, 1 << 20).event("model", reason="model embedded")
    assert refused(damond, words, short, out)
    for other in ("damond.toml", "recording.damond", "model/model.txt", "model/manifest.json"):
        (RELEASED / other).copy(out)
        assert refused(damond, words, short, out)
    assert refused(damond, words, short.copy(out), out)


@pytest.mark.parametrize(("words", "name"), REPEATABLE)
def test_a_command_that_is_run_again_replaces_its_output_and_says_so(damond, short, words, name):
    command = *words.split(), short.parent / name, short
    assert "Replaced" not in damond(*command).stderr
    assert f"Replaced {short.parent / name}, an earlier" in damond(*command).stderr


def test_a_replay_s_log_that_the_daemon_carried_on_is_kept(damond, short):
    damond("replay", short, "--audit", log := short.parent / "audit.jsonl")
    LiveAuditLog(log, 1 << 30).event("stopped")
    assert refused(damond, "replay --audit", short, log)


def test_another_command_s_page_is_kept(damond, short):
    damond("replay", short, "--html", page := short.parent / "page.html")
    assert refused(damond, "explain --html", short, page)


def test_a_table_with_a_column_of_the_user_s_is_kept(damond, short):
    (csv := short.parent / "out.csv").write_text("time_s,start,end,p_hot,notes\n")
    pyarrow.parquet.write_table(
        pyarrow.table({"p_hot": [1], "notes": [2]}), parquet := short.parent / "out.parquet"
    )
    assert refused(damond, "predict --out", short, csv)
    assert refused(damond, "predict --out", short, parquet)
