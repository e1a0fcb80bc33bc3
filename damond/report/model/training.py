"""The report of `damond train`."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from damond.report.document import Heading, ReportBlock, Table, Text
from damond.report.model.diagnostics import diagnostics_blocks
from damond.report.model.errors import error_blocks
from damond.report.model.explanation import dependence_blocks, importance_blocks
from damond.report.model.figures import number, numbered
from damond.train.deployed import Rival
from damond.units import format_size
from damond_policy.durations import duration_text
from damond_policy.training.leaks import MIN_ROWS, Finding, Leaks
from damond_policy.training.pipeline import Trained, Unseen, Validation
from damond_policy.training.validation import Trial, Tuning
from damond_policy.training.verdict import Verdict

_OUTCOMES = {
    "better": "The change helps in every fold",
    "worse": "The change hurts in every fold",
    "unclear": "The change makes no clear difference",
}
_WHY = {
    "--against": "as asked",
    "daemon": "as in the running daemon",
    "configuration": "as in the configuration",
    None: "since no other is known to be deployed",
}


def finding_text(finding: Finding) -> Text:
    action = "is left out" if finding.left_out else "may be a leak, and stays in"
    return Text(f"{finding.subject} {action}: {finding.reason}.", "warning")


def validation_blocks(known: Validation, horizon_s: float) -> Iterator[ReportBlock]:
    yield from _folds(known, horizon_s)
    if known.tuning:
        yield _tuning(known.tuning)
    if known.trial:
        yield from trial_blocks(known.trial)
    yield from _unseen(known.unseen)


def detail_blocks(
    known: Validation, trained: Trained | None, horizon_s: float
) -> Iterator[ReportBlock]:
    yield from _leaks(known.leaks)
    yield from validation_blocks(known, horizon_s)
    yield from diagnostics_blocks(known.diagnostics, "out-of-fold predictions")
    if known.errors:
        compared = "The model never saw the row's workload, and the reference saw its past."
        yield from error_blocks(known.errors, compared)
    if trained:
        yield from importance_blocks(trained.explanation)
        yield from dependence_blocks(trained.explanation.dependence)


def verdict_blocks(
    trained: Trained | None, rivals: Sequence[Rival], folder: Path | None, simulator: bool
) -> tuple[list[ReportBlock], list[ReportBlock]]:
    """The comparison with the deployed model, and the verdict."""
    if not (trained and folder):
        return [], [Text("The test period was not used, and no model was written.", "verdict")]
    verdict, old = trained.verdict, "deployed" if any(r.folder for r in rivals) else "embedded"
    if any(rival.folder and rival.named_by == "--against" for rival in rivals):
        old = "other"
    advice = [*_verdict(verdict, old, folder.resolve(), simulator), *_rivals(rivals)]
    return [*_comparison(verdict, old)], advice


def _rivals(rivals: Sequence[Rival]) -> Iterator[Text]:
    workloads: dict[str, list[str]] = {}
    for rival in rivals:
        model = f"the model in {rival.folder}" if rival.folder else "the embedded model"
        text = f"Compared with {model} (checksum {rival.sha256[:12]}), {_WHY[rival.named_by]}"
        workloads.setdefault(text, []).append(rival.workload)
    for text, names in workloads.items():
        yield Text(f"{text}, on {', '.join(names)}." if len(workloads) > 1 else f"{text}.")


def _leaks(leaks: Leaks) -> Iterator[ReportBlock]:
    yield Heading("Leak check")
    yield from map(finding_text, leaks.findings)
    if not leaks.checked:
        yield Text(f"Columns not checked: that needs {MIN_ROWS} rows, both hot and cold.")
        return
    best = max(leaks.aucs, key=lambda name: leaks.aucs[name])
    yield Text(
        f"{'' if leaks.findings else 'Nothing found. '}Each feature was scored alone on "
        f"{leaks.rows:,} rows; the best is {best}, with an AUC of {leaks.aucs[best]:.3f}."
    )
    if any(not finding.left_out for finding in leaks.findings):
        yield Text("On a very regular workload, honest features are this strong too.", "muted")


def _folds(known: Validation, horizon_s: float) -> Iterator[ReportBlock]:
    yield Heading("Validation")
    simulated = f" Training adds {known.simulated_rows:,} simulated rows, which no score counts."
    yield Text(
        f"{known.rows:,} rows come before the test period. Each fold is scored at a horizon of "
        f"{horizon_s:g} s, by a model of the rows before it, with a gap of one horizon."
        + (simulated if known.simulated_rows else "")
    )
    rows = [
        [f"{f.rows:,}", number(f.hot_share, ".1%"), number(f.auc, ".4f"), number(f.log_loss, ".4f")]
        for f in known.folds
    ]
    yield Table(["Fold", "Rows", "Hot", "AUC", "Log loss"], numbered(rows))


def _tuning(tuning: Tuning) -> Text:
    parameters = ", ".join(
        f"{name} {value:.3g}" if isinstance(value, float) else f"{name} {value}"
        for name, value in tuning.parameters.items()
    )
    return Text(
        f"{tuning.trials} tuning trials took the mean log loss from "
        f"{tuning.default_log_loss:.4f} to {tuning.best_log_loss:.4f}, which flatters the "
        f"folds a little. Parameters: {parameters}"
    )


def _unseen(unseen: list[Unseen]) -> Iterator[ReportBlock]:
    yield Heading("Leaving one workload out", 3)
    if not unseen:
        yield Text("This and the error analysis need a second workload, or the simulated rows.")
        return
    yield Table(
        ["Workload", "AUC, never seen", "AUC, its past seen"],
        [[u.workload, number(u.unseen.auc, ".4f"), number(u.seen.auc, ".4f")] for u in unseen],
    )


def trial_blocks(trial: Trial) -> Iterator[ReportBlock]:
    changes = [f"-{name}" for name in trial.dropped] + [f"+{name}" for name in trial.added]
    yield Heading(f"Change of features: {', '.join(changes) or 'none'}", 3)
    rows = [
        [number(old.auc, ".4f"), number(new.auc, ".4f"), number(gain, "+z.4f")]
        for old, new, gain in zip(trial.before, trial.after, trial.gains, strict=True)
    ]
    yield Table(["Fold", "AUC before", "AUC after", "Gain"], numbered(rows))
    yield Text(f"{_OUTCOMES[trial.outcome]}: the mean gain is {number(trial.mean_gain, '+z.4f')}.")


def _comparison(verdict: Verdict, old: str) -> Iterator[ReportBlock]:
    yield Heading(f"The new model against the {old} one, on the test period")
    yield Text(
        "AUC is the chance that memory that was then needed scored above memory that was not. "
        "Refaults are the memory that the program would have had to wait for, at equal saving."
    )
    test, others = verdict.test, verdict.other_horizons
    scores = {
        "AUC": (test.new.auc, test.embedded.auc),
        "Log loss": (test.new.log_loss, test.embedded.log_loss),
        "AUC at other horizons": (others.new.auc, others.embedded.auc),
    }
    rows = [[name, *(number(each, ".4f") for each in pair)] for name, pair in scores.items()]
    yield Table(["", "New", old.title()], rows)
    yield Table.of(
        verdict.replays,
        ("Replay", lambda each: each.workload),
        ("Scored", lambda each: duration_text(each.scored_s)),
        ("Saved", lambda each: _shares(each.new.saved_share, each.embedded.saved_share)),
        ("Refaults: new", lambda each: format_size(each.new.refault_bytes)),
        (old.title(), lambda each: format_size(each.embedded.refault_bytes)),
    )
    checks = [["pass" if check.passed else "FAIL", check.text] for check in verdict.checks]
    yield Table(["Check", "The new model"], checks, 2)


def _shares(*shares: float) -> str:
    return " / ".join(dict.fromkeys(f"{share:.1%}" for share in shares))


def _verdict(verdict: Verdict, old: str, folder: Path, simulator: bool) -> Iterator[ReportBlock]:
    if verdict.use != "new":
        yield Text(
            f"Keep the {old} model. The new one, in {folder}, is not clearly better.",
            "verdict",
        )
        return
    yield Text(f"Use the new model: set `model` in the configuration to {folder}", "verdict")
    if not simulator:
        yield Text("It knows only what these traces hold. Use it for these programs.", "warning")
