"""A replay's figures in plain words, and the settings that follow from them."""

import json
import math
from pathlib import Path

from damond.config.tunables import settings_as_toml, show
from damond.replay.result import Figures, Verdict
from damond.text import printable
from damond.traces import Trace
from damond.units import format_duration, format_share, format_size
from damond_policy.settings import Settings

_WORTH_SAVING = 0.02
_BETTER, _WORSE = 1.2, 0.9
# Refaults of less than this share of the saving in a minute leave nothing to gain or lose.
_NEGLIGIBLE_PER_MIN = 0.001
_MISSED_GOAL = 0.03
_NOTABLE = 0.1


def percent(share: float) -> str:
    """`60.2%`, with more places only where a share is small."""
    if 0 < share < 1e-5:
        return "<0.001%"
    return f"{share:.1%}" if share >= 0.01 else f"{share * 100:.2g}%"


def judge(figures: Figures, settings: Settings, can_judge: bool, model: Path | None) -> Verdict:
    own, baseline = figures.policies["damond"], figures.policies["idle_age"]
    config = _config(settings, model)
    if not can_judge:
        text = (
            "This trace can't tell whether damond would help: see the remarks. "
            "Make a better one with `damond record`, or try a dry run."
        )
        return Verdict("cannot_judge", text, f"{config}\ndry_run = true")
    if own.saved_share < _WORTH_SAVING:
        text = (
            f"damond would not help with these settings: it would save {percent(own.saved_share)}"
            f" of the memory. The oracle saves {percent(figures.policies['oracle'].saved_share)}."
        )
        return Verdict("nothing_to_save", text, "")
    saves = f"{percent(own.saved_share)} of the memory ({format_size(own.saved_bytes)})"
    rule = f"an idle age of {format_duration(round(baseline.age_s or 0) or 1)}"
    ratio, stalls = figures.refault_ratio, _stalls(own.stall_share, settings)
    matters = _matters(figures)
    if matters and ratio >= _BETTER:
        fewer = "no refaults, unlike" if math.isinf(ratio) else f"{ratio:.1f}x fewer refaults than"
        text = f"damond would help: it would save {saves} with {fewer} idle-age reclaim. {stalls}"
        return Verdict("helps", text, config)
    if matters and ratio < _WORSE:
        text = (
            f"damond would not help: {rule} saves the same {saves} with fewer refaults, "
            f"{format_size(baseline.refault_bytes)} against {format_size(own.refault_bytes)}. "
            "Use that, or fit a model to this workload with `damond train`."
        )
        return Verdict("worse", text, "")
    why = "little of what comes back can be foreseen" if matters else "almost nothing comes back"
    text = (
        f"damond would not help more than a simple rule: it would save {saves}, and {rule} "
        f"does about as well, because {why}. {stalls}"
    )
    return Verdict("no_better", text, config)


def _matters(figures: Figures) -> bool:
    own, baseline = figures.policies["damond"], figures.policies["idle_age"]
    negligible_bytes = _NEGLIGIBLE_PER_MIN * own.saved_bytes * figures.scored_s / 60
    return max(own.refault_bytes, baseline.refault_bytes) > negligible_bytes


def _stalls(stall_share: float, settings: Settings) -> str:
    side = "within" if stall_share <= settings.stall_share else "over"
    text = f"Stalls would take {percent(stall_share)} of the time, {side} "
    budget = format_share(settings.stall_share)
    if settings.save_share is None:
        return f"{text}the budget of {budget}."
    advice = "" if side == "within" else ": leave `save` out, and that budget sets the saving"
    return f"{text}the default budget of {budget}{advice}."


def _config(settings: Settings, model: Path | None) -> str:
    lines = ["[defaults]", *settings_as_toml(settings).splitlines()]
    # The one knob is stated even where it is the default.
    if settings.save_share is None and settings.stall_share == Settings().stall_share:
        lines.append(f'stall_budget = "{show("stall_share", settings.stall_share)}"')
    if model:
        lines.append(f"model = {json.dumps(printable(str(model.resolve())), ensure_ascii=False)}")
    return "\n".join(lines)


def untouched_remark(untouched_bytes: int, monitored_bytes: int) -> str:
    share = min(untouched_bytes / max(monitored_bytes, 1), 1)
    return (
        f"{format_size(untouched_bytes)} ({share:.0%}) was never seen accessed. That address space "
        "may never have been resident, and paging it out would then save nothing. Compare the "
        "monitored size with the target's RSS."
    )


def remarks(figures: Figures, settings: Settings, trace: Trace, by_idle_age: float) -> list[str]:
    """What qualifies the figures. `by_idle_age` is the share of the time spent in fallback."""
    found, own, goal = [], figures.policies["damond"], settings.save_share
    if (
        not trace.residency_known
        and figures.untouched_bytes >= _NOTABLE * figures.monitored_bytes > 0
    ):
        found.append(untouched_remark(figures.untouched_bytes, figures.monitored_bytes))
    if goal is not None and trace.can_judge and abs(own.saved_share - goal) > _MISSED_GOAL:
        found.append(
            f"damond saved {percent(own.saved_share)}, not the {format_share(goal)} asked for. "
            "The baselines are compared at what it saved."
        )
    if goal is None or own.saved_share < goal - _MISSED_GOAL:
        movable_bytes = settings.move_bytes_per_s * figures.scored_s
        if figures.scored_s and own.pageout_bytes + own.prefetch_bytes > 0.8 * movable_bytes:
            rate = show("move_bytes_per_s", settings.move_bytes_per_s)
            found.append(f"The cap of {rate} on moved memory held the saving back.")
    lru_bytes = figures.policies["lru"].refault_bytes
    if trace.can_judge and lru_bytes < _WORSE * own.refault_bytes and _matters(figures):
        found.append("LRU at a fixed size, as under memory.high, refaults less than damond here.")
    if by_idle_age >= _NOTABLE:
        found.append(
            f"For {by_idle_age:.0%} of the time the model predicted worse than idle age, so idle "
            "age decided. `damond train` fits a model to a workload."
        )
    return found
