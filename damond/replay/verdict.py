"""A replay's figures in plain words, and the settings that follow from them."""

import json
import math
from collections.abc import Iterable, Sequence
from pathlib import Path

from damond.config.tunables import settings_as_toml, show
from damond.replay.result import Figures, Verdict
from damond.replay.source import Source
from damond.replay.tiers import CAVEATS, ZRAM_OR_DISK
from damond.text import printable
from damond.tiers import wear
from damond.units import format_share, format_size
from damond_policy.durations import duration_text
from damond_policy.replay.account import WARMUP_SHARE
from damond_policy.settings import Settings

_WORTH_SAVING = 0.02
_BETTER, _WORSE = 1.2, 0.9
# Refaults of less than this share of the saving in a minute leave nothing to gain or lose.
_NEGLIGIBLE_PER_MIN = 0.001
_MISSED_GOAL = 0.03
_NOTABLE = 0.1
_USED_UP = 0.8


def percent(share: float) -> str:
    """`60.2%`, with more places only where a share is small."""
    if 0 < share < 1e-5:
        return "<0.001%"
    return f"{share:.1%}" if share >= 0.01 else f"{share * 100:.2g}%"


def judge(
    figures: Figures,
    settings: Settings,
    can_judge: bool,
    model: Path | None,
    tiers: Sequence[str] = (),
) -> Verdict:
    own, baseline = figures.policies["damond"], figures.policies["idle_age"]
    config = _config(settings, model, tiers)
    if not can_judge:
        text = (
            "This trace can't tell whether damond would help: see the remarks. "
            "Make a better one with `damond record`, or try a dry run."
        )
        return Verdict("cannot_judge", text, f"{config}\ndry_run = true")
    freed, share = figures.forecast, own.saved_share
    if freed:
        share = freed.saving_bytes / max(freed.service_bytes or figures.monitored_bytes, 1)
    if share < _WORTH_SAVING:
        text = f"damond would not help with these settings: it would save {percent(share)}."
        return Verdict("nothing_to_save", text, "")
    if own.saved_share < _WORTH_SAVING:
        text = "Little of that can be predicted, so the kernel's own reclaim does about as well."
        return Verdict("no_better", text, config)
    rule = f"an idle age of {duration_text(round(baseline.age_s or 0) or 1)}"
    ratio, stalls = figures.refault_ratio, _stalls(own.stall_share, settings)
    matters = _matters(figures)
    if matters and ratio >= _BETTER:
        fewer = "no refaults, unlike" if math.isinf(ratio) else f"{ratio:.1f}x fewer refaults than"
        text = f"damond would help: it has {fewer} idle-age reclaim of as much memory. {stalls}"
        return Verdict("helps", text, config)
    if matters and ratio < _WORSE:
        text = (
            f"damond would not help: {rule} pages out as much with fewer refaults, "
            f"{format_size(baseline.refault_bytes)} against {format_size(own.refault_bytes)}. "
            "Use that, or fit a model to this workload with `damond train`."
        )
        return Verdict("worse", text, "")
    why = "little of what came back was foreseen" if matters else "almost nothing comes back"
    text = (
        f"damond would not help more than a simple rule: {rule} "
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


def _config(settings: Settings, model: Path | None, tiers: Sequence[str]) -> str:
    lines = ["[defaults]", *settings_as_toml(settings).splitlines()]
    # The one knob is stated even where it is the default.
    if settings.save_share is None and settings.stall_share == Settings().stall_share:
        lines.append(f'stall_budget = "{show("stall_share", settings.stall_share)}"')
    if tiers:
        lines.append(f"tiers = {json.dumps(tiers)}")
    if model:
        lines.append(f"model = {json.dumps(printable(str(model.resolve())), ensure_ascii=False)}")
    return "\n".join(lines)


def mib(size_bytes: float) -> str:
    return f"{round(size_bytes / (1 << 20)):,}"


def in_ram(figures: Figures, residency_known: bool) -> str:
    """The forecast, or why there is none."""
    if not residency_known:
        share = min(figures.untouched_bytes / max(figures.monitored_bytes, 1), 1)
        unseen = (
            f" {share:.0%} of the memory was never seen accessed, and may never have been resident."
        )
        return (
            "There is no forecast of RAM freed: this trace shows neither the service's size nor "
            "what was resident. `damond record` of the service has both."
        ) + unseen * (share >= 0.01)
    if not (freed := figures.forecast):
        return "There is no forecast of RAM freed: the recording is too short."
    text = "The live run freed" if freed.basis == "measured" else "damond would free about"
    text += f" {mib(freed.saving_bytes)} MiB of RAM"
    if freed.low_bytes != freed.high_bytes:
        text += f" ({mib(freed.low_bytes)} to {mib(freed.high_bytes)})"
    if freed.basis == "measured":
        text += ", with its own settings"
    elif freed.live_bytes is not None:
        other = "other tiers" if freed.other_tiers else "another goal"
        text += f", where the live run freed {mib(freed.live_bytes)} MiB with {other}"
    if freed.service_bytes:
        kinds = [f"{mib(n)} MiB {printable(k)}" for k, n in freed.skipped_bytes.items() if n >> 20]
        text += f". It watched {freed.watched_share:.0%} of {mib(freed.service_bytes)} MiB"
        text += f", and not {', '.join(kinds)}" * bool(kinds)
    else:
        text += ". This older recording lacks the pool and the service's whole size"
    net = "gain" if freed.net_bytes > 0 else "loss"
    return (
        f"{text}. After damond's own {mib(freed.damond_bytes)} MiB, which all targets share, "
        f"that is a net {net} of {mib(abs(freed.net_bytes))} MiB."
    )


def ramp_remarks(targets: Iterable[Figures], settings: Settings) -> list[str]:
    """Says so if a target is too large to be paged out before its scored time begins."""
    largest = max(targets, key=lambda each: each.policies["oracle"].saved_bytes)
    idle_bytes = largest.policies["oracle"].saved_bytes
    if settings.save_share is not None:
        idle_bytes = min(idle_bytes, round(settings.save_share * largest.monitored_bytes))
    moving_s = idle_bytes / settings.move_bytes_per_s
    enough_s = (settings.warmup_s + moving_s) / WARMUP_SHARE
    if moving_s <= _NOTABLE * largest.scored_s or enough_s <= largest.scored_s / (1 - WARMUP_SHARE):
        return []
    return [
        f"Paging out {format_size(idle_bytes)} takes {duration_text(moving_s)} at the cap of "
        f"{show('move_bytes_per_s', settings.move_bytes_per_s)}, which the warm-up is too short "
        f"for, so damond's saving is understated. Record at least {duration_text(enough_s)}."
    ]


def remarks(
    figures: Figures,
    targets: Iterable[Figures],
    settings: Settings,
    by_idle_age: float,
    held_bytes: float,
) -> list[str]:
    """What qualifies a verdict.

    `by_idle_age` is the share of the time spent in fallback, and `held_bytes` what the stall
    budget kept in RAM, on average.
    """
    found, own, goal = [], figures.policies["damond"], settings.save_share
    if goal is not None and abs(own.saved_share - goal) > _MISSED_GOAL:
        found.append(
            f"damond saved {percent(own.saved_share)}, not the {format_share(goal)} asked for. "
            "The baselines are compared at what it saved."
        )
    if (goal is None or own.saved_share < goal - _MISSED_GOAL) and any(
        _moved_bytes_per_s(each) > _USED_UP * settings.move_bytes_per_s for each in targets
    ):
        rate = show("move_bytes_per_s", settings.move_bytes_per_s)
        found.append(f"The cap of {rate} on moved memory held the saving back.")
    used_up = goal is None and own.stall_share > _USED_UP * settings.stall_share
    if held_bytes > _NOTABLE * figures.monitored_bytes or (
        used_up and own.saved_share < figures.policies["oracle"].saved_share / 2
    ):
        allowed_bytes = 60 * settings.stall_share / settings.refault_cost_s(1)
        found.append(
            f"The stall budget held the saving back: it allows a target "
            f"{format_size(allowed_bytes)} of refaults a minute. Try --stall-budget or --save."
        )
    if figures.policies["lru"].refault_bytes < _WORSE * own.refault_bytes and _matters(figures):
        found.append("LRU at a fixed size, as under memory.high, refaults less than damond here.")
    if by_idle_age >= _NOTABLE:
        found.append(
            f"For {by_idle_age:.0%} of the time the model predicted worse than idle age, so idle "
            "age decided. `damond train` fits a model to a workload."
        )
    return found


def tier_remarks(figures: Figures, sources: Iterable[Source]) -> list[str]:
    """Where the daemon would not do with the tiers as the replay did."""
    found = [text for name, text in CAVEATS.items() if name in figures.tier_bytes]
    for source in sources:
        names = {each.name for each in source.tiers}
        if {"zram", "disk"} <= names:
            found.append(ZRAM_OR_DISK)
        if "disk" in names and source.forecaster and source.forecaster.shares_cgroup:
            found.append(
                "A target shares its cgroup. While zswap is on, it can go to disk only from one "
                "of its own, which the simulation assumes."
            )
    own, baseline = figures.policies["damond"], figures.policies["idle_age"]
    if figures.refault_ratio >= _WORSE and baseline.stall_share < _WORSE * own.stall_share:
        found.append("Idle age stalls less here: more of damond's refaults are from a slow tier.")
    if (figures.disk_bytes_per_day or 0) > wear.DEFAULT_BYTES:
        found.append(
            "Writes to disk may pass the cap. The daemon would then keep less there than is "
            "simulated, unless `disk_writes_per_day` is raised."
        )
    return list(dict.fromkeys(found))


def _moved_bytes_per_s(figures: Figures) -> float:
    own = figures.policies["damond"]
    return (own.pageout_bytes + own.prefetch_bytes) / (figures.scored_s or 1)
