"""`damond demo`."""

lazy from importlib.resources import as_file, files

lazy from damond.replay.result import Options
lazy from damond.replay.run import replay
lazy from damond.replay.sample import DecisionSample
lazy from damond.report import replay_text, terminal
lazy from damond.traces import open_trace
lazy from damond_policy.predict.model import Model
lazy from damond_policy.settings import Settings

_SAVE_SHARE = 0.6
_SAMPLED_DECISIONS = 1000
_STORY = (
    "A real recording of an in-memory SQLite database with two timed reports, one of which "
    "changes its period halfway, and random scans. It comes from scripted load in an emulated "
    "guest. Nothing on this machine is watched or moved."
)
_NEXT = """\
  damond record --help      record one of your own services
  damond replay TRACE       see what damond would save there
  damond doctor             check whether this host can run the daemon"""


def command() -> None:
    """Replay a bundled recording, to see what damond does. Needs no root and no DAMON."""
    console, model = terminal.console(), Model.load()
    console.print("damond demo", style="bold")
    replay_text.paragraph(console, _STORY)
    sample = DecisionSample(model, _SAMPLED_DECISIONS)
    options = Options(Settings(save_share=_SAVE_SHARE))
    with as_file(files("damond.demo") / "sqlite.txt.gz") as path, open_trace(path) as trace:
        result = replay(trace, terminal.shown(trace, "Replaying"), options, model, [sample])
    console.print()
    replay_text.show_comparison(console, result)
    scored_from_s = result.duration_s - result.scored_s
    scored = [each for name in result.targets for each in sample.of(name)]
    replay_text.show_reasons(console, [each for each in scored if each.time_s > scored_from_s])
    replay_text.show_verdict(console, result)
    replay_text.heading(console, "Next")
    console.print(_NEXT, soft_wrap=True)
