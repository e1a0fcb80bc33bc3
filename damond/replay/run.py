"""Replays one trace in one pass."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from damond.replay import forecast, tiers, verdict
from damond.replay.result import Figures, Forecast, Options, Result
from damond.replay.source import Source
from damond.traces import Tick, Trace, open_trace
from damond_policy.errors import InputError
from damond_policy.plan import Plan
from damond_policy.predict.model import Model
from damond_policy.replay.comparison import Comparison, refault_ratio
from damond_policy.replay.picture import Picture

MAX_SOURCES = 2000

Listener = Callable[[str, Plan], object]
"""Is told each plan, with the name of its source."""


def replay_trace(path: Path, options: Options, model: Model) -> Result:
    """Compare the policies on a trace."""
    with open_trace(path) as trace:
        return replay(trace, trace, options, model)


def replay(
    trace: Trace,
    ticks: Iterable[Tick],
    options: Options,
    model: Model,
    listeners: Sequence[Listener] = (),
    picture_for: Callable[[str], Picture | None] = lambda _: None,
) -> Result:
    """The same, for a caller who watches. `ticks` are the trace's."""
    if options.as_recorded and trace.format != "recording":
        raise InputError(
            f"{trace.name}: --as-recorded needs a recording of damond's own, and this is "
            f"{trace.format}. Leave the option out."
        )
    sources: dict[str, Source] = {}
    other_model = False
    for tick in ticks:
        if options.as_recorded and tick.model_checksum not in ("", model.manifest.sha256):
            other_model = True
            if not sources:
                raise InputError(
                    f"{trace.name} was recorded with the model whose checksum begins "
                    f"{str(tick.model_checksum)[:12]}. Name its folder with --model."
                )
        if tick.source not in sources:
            if len(sources) == MAX_SOURCES:
                raise InputError(f"{trace.name} has more than {MAX_SOURCES:,} targets.")
            sources[tick.source] = _begin(trace, tick, options, model, picture_for(tick.source))
        plan = sources[tick.source].step(tick)
        # Had the trace gone on, nothing would have been decided at this moment.
        for listener in () if tick.cut_short else listeners:
            listener(tick.source, plan)
    remarks = ["Part of the live run used another model, so its decisions differ there."]
    return _result(trace, sources, options, model, remarks if other_model else [])


def _begin(
    trace: Trace, tick: Tick, options: Options, model: Model, picture: Picture | None
) -> Source:
    try:
        return Source(tick, options, model, picture)
    except InputError as error:
        raise InputError(f"{trace.name}: {error}. Replay it without --as-recorded.") from None


def _figures(
    comparison: Comparison,
    uses: dict[Source, tiers.TierUse],
    untouched_bytes: int,
    freed: Forecast | None,
) -> Figures:
    policies = comparison.policies([source.charges(use) for source, use in uses.items()])
    scored_s, sizes = comparison.scored_s, (comparison.monitored_bytes, untouched_bytes)
    ratio, saving_bytes = refault_ratio(policies), freed.saving_bytes if freed else None
    return Figures(
        *(scored_s, *sizes, policies, ratio, saving_bytes, freed),
        tier_bytes=tiers.mean_bytes(uses.values(), scored_s),
        disk_bytes_per_day=tiers.disk_bytes_per_day(uses.values(), scored_s),
    )


def _result(
    trace: Trace, sources: dict[str, Source], options: Options, model: Model, remarks: list[str]
) -> Result:
    page_cost_s = options.settings.page_cost_s
    rows = {name: source.account.finish() for name, source in sources.items()}
    targets, uses = {}, {}
    for name, source in sources.items():
        foreseen = source.forecaster if trace.residency_known else None
        own = source.engine.settings.model_copy(update={"page_cost_s": page_cost_s})
        use = uses[source] = source.tier_account.finish(rows[name]["damond"][0])
        freed = foreseen.finish(own, source.tiers, use) if foreseen else None
        comparison = Comparison([rows[name]], page_cost_s)
        targets[name] = _figures(comparison, {source: use}, source.account.untouched_bytes, freed)
    whole = Comparison(list(rows.values()), page_cost_s, trace.stretch)
    untouched = sum(each.untouched_bytes * each.scored_s for each in targets.values())
    freed = forecast.together(list(targets.values()), whole.scored_s)
    figures = _figures(whole, uses, round(untouched / (whole.scored_s or 1)), freed)
    longest = max(sources.values(), key=lambda source: source.watched_s)
    settings = longest.engine.settings.model_copy(update={"page_cost_s": page_cost_s})
    watched_s = sum(source.watched_s for source in sources.values())
    by_idle_age = sum(source.by_idle_age_s for source in sources.values()) / (watched_s or 1)
    ramp = verdict.ramp_remarks(targets.values(), settings) if trace.can_judge else []
    names = [name for name in map(tiers.name_of, longest.tiers) if name != tiers.UNNAMED]
    judged = verdict.judge(figures, settings, trace.can_judge, options.model_folder, names)
    if ramp and judged.code != "helps":
        judged = verdict.judge(figures, settings, False, options.model_folder, names)
    parts = verdict.in_ram(figures, trace.residency_known), judged.text
    judged = replace(judged, text=" ".join(parts if freed else parts[::-1]))
    remarks = trace.remarks + remarks + ramp
    if judged.code != "cannot_judge":
        held_bytes = sum(source.held_byte_s for source in sources.values()) / (
            longest.watched_s or 1
        )
        dear = settings.model_copy(update={"page_cost_s": page_cost_s * uses[longest].dearness})
        remarks += verdict.remarks(figures, targets.values(), dear, by_idle_age, held_bytes)
        remarks += verdict.tier_remarks(figures, sources.values())
    dearness = {k: v for each in sources.values() for k, v in each.tier_account.dearness.items()}
    return Result(
        **vars(figures),
        trace=trace.name,
        format=trace.format,
        snapshots=trace.snapshots,
        duration_s=trace.duration_s,
        settings=settings.model_dump(),
        model_sha256=model.manifest.sha256,
        live=whole.live(),
        remarks=remarks,
        verdict=judged,
        targets=targets,
        curves=whole.curves(),
        page_costs_s={name: page_cost_s * dearness[name] for name in figures.tier_bytes},
    )
