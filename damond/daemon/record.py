"""Recording without acting: from the access source, or by listening to someone else's kdamond."""

import os
import shlex
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path

from damond.access import choose_sources, findings_of
from damond.access.watcher import Watcher
from damond.audit.journal import say
from damond.config.watch import Watch
from damond.daemon import checks
from damond.daemon.signals import Signals
from damond.daemon.sizes import SizeMeter
from damond.kernel import tracepoint
from damond.kernel.ownership import DamonTakenError
from damond.targets.provider import TargetProvider
from damond.targets.scanner import TargetProcesses
from damond.traces.recording import RecordingWriter
from damond.traces.text import TextParser
from damond.traces.ticks import Sizes, Ticker
from damond.units import format_size
from damond_policy.durations import duration_text
from damond_policy.errors import DamondError, InputError
from damond_policy.observation import Observation
from damond_policy.predict.history import History
from damond_policy.settings import Settings

LISTEN_EVERY_S = 0.5
SILENCE_S = 10.0

Ticks = Iterator[tuple[str, Settings, Observation, Sizes | None]]


def record(
    provider: TargetProvider,
    path: Path,
    duration_s: float,
    watch: Watch | None,
    kdamond: int | None,
    *,
    listen: bool,
) -> int:
    """Record until a signal, the duration's end or the target's. Returns the exit status."""
    signals = Signals(hangup_reloads=False)

    def going_since(began_s: float) -> bool:
        return not signals.stop and time.monotonic() - began_s < duration_s

    with ExitStack() as stack:
        if listen:
            ticks = _heard(stack.enter_context(tracepoint.listening()), going_since)
        else:
            ticks = _watched(stack, provider, watch, kdamond, going_since)
        writer = stack.enter_context(RecordingWriter(path))
        say(f"recording to {path}. Ctrl-C ends it.")
        last_s = _write(ticks, writer, residency_known=not listen)
    if not last_s:
        path.unlink()
        why = "no kdamond reported anything" if listen else "no target had memory to watch"
        provider.exit_status(signals.stop)
        raise DamondError(f"nothing was recorded: {why}")
    length, size = duration_text(max(last_s.values())), format_size(writer.size_bytes)
    # The file is private to root, so whoever needed sudo to write it needs sudo to read it.
    replay = f"{'sudo ' * ('SUDO_USER' in os.environ)}damond replay {shlex.quote(str(path))}"
    say(f"recorded {length} of {', '.join(last_s)} in {size}. Next: {replay}")
    return provider.exit_status(signals.stop)


def _write(ticks: Ticks, writer: RecordingWriter, residency_known: bool) -> dict[str, float]:
    """Returns each source's length."""
    last_s: dict[str, float] = {}
    for name, settings, observation, sizes in ticks:
        if name not in last_s:
            writer.begin(name, settings, "", residency_known=residency_known)
        writer.write(name, observation, sizes)
        last_s[name] = observation.time_s
    return last_s


def _watched(
    stack: ExitStack,
    provider: TargetProvider,
    watch: Watch | None,
    kdamond: int | None,
    going: Callable[[float], bool],
) -> Ticks:
    """Opens the source at once, but starts the command only when the ticks are asked for."""
    config, targets = provider.load()
    if not targets:
        raise InputError("name what to record: --pid, --unit, --cgroup, --process or -- COMMAND")
    sources = choose_sources(watch or config.watch, kdamond, moving=False)
    try:
        checks.require(findings_of(sources), [])
    except DamonTakenError as error:
        raise DamondError(f"{error}\nOr record what it sees: damond record --listen") from None
    watcher = stack.enter_context(closing(Watcher(sources, lambda _, reason: say(reason))))
    watcher.hold(True)

    def ticks() -> Ticks:
        current = provider.current(config, targets)
        watcher.follow(current, provider.roots(current, None), config.cells)
        settings = {target.name: target.settings for target in current}
        began_s, origins_s = time.monotonic(), dict[str, float]()
        histories = defaultdict[str, History](History)
        meters = defaultdict[str, SizeMeter](SizeMeter)
        while going(began_s) and not provider.finished(watcher.scanner.found):
            tick = watcher.next_tick(histories)
            for name in tick.counts:
                seen = tick.observation(name, origins_s.setdefault(name, tick.end_s))
                histories[name].observe(seen)
                found = watcher.scanner.found.get(name, TargetProcesses())
                yield name, settings[name], seen, meters[name].read(found, seen.time_s)

    return ticks()


def _heard(read: Callable[[], bytes], going: Callable[[float], bool]) -> Ticks:
    parser, ticker, began_s = TextParser(), Ticker(), time.monotonic()
    silent, more = True, True
    while more:
        time.sleep(LISTEN_EVERY_S)
        more = going(began_s)
        snapshots = parser.feed(read()) + ([] if more else parser.finish())
        ticks = [tick for snapshot in snapshots for tick in ticker.add(snapshot)]
        for tick in ticks + ([] if more else ticker.finish()):
            silent = False
            yield tick.source, Settings(), tick.observation, None
        if silent and time.monotonic() - began_s > SILENCE_S:
            silent = False
            say("no kdamond has reported yet. Is one running?")
