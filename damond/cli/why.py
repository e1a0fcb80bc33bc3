"""`damond why`."""

import re
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from enum import StrEnum
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import typer

from damond.cli.daemon_options import SocketOption, TargetArgument
from damond.text import printable
from damond.units import option, parse_duration
from damond_policy.errors import DamondError, InputError
lazy from damond.api.client import Client
lazy from damond.api.status import Status
lazy from damond.audit.describe import describe
lazy from damond.audit.search import Query, Search, log_files
lazy from damond.config.load import load_config


class Action(StrEnum):
    pageout = "pageout"
    prefetch = "prefetch"
    protect = "protect"


def parse_address(text: str) -> int:
    """Hexadecimal as /proc/PID/maps and debuggers print it, or decimal as the log holds it."""
    text = text.strip().lower()
    if not re.fullmatch(r"(0x)?[0-9a-f]{1,20}", text):
        raise ValueError(f"{text!r} is not an address: write it like 0x7f3a5c000000")
    # Twelve digits is how the kernel prints a user address; in decimal those have 14 or 15.
    if text.isdecimal() and len(text) in (8, 12):
        raise ValueError(
            f"{text} could be hexadecimal or decimal: write 0x{text} or {int(text):#x}"
        )
    return int(text, 10 if text.isdecimal() else 16)


def parse_moment(text: str) -> datetime | float:
    """A local or ISO time, a duration ago, or `+90s` from the first snapshot."""
    text = text.strip()
    if text.startswith("+"):
        return parse_duration(text[1:])
    with suppress(ValueError, OverflowError):
        if re.match(r"\d{4}-", text):
            return datetime.fromisoformat(text.upper()).astimezone()
        if re.match(r"\d\d?:", text):
            clock = time.fromisoformat(re.sub(r"^\d:", r"0\g<0>", text))
            return datetime.combine(date.today(), clock).astimezone()
        if not text[-1:].isdecimal():
            ago_s = parse_duration(text.removeprefix("-").removesuffix("ago"))
            return datetime.now().astimezone() - timedelta(seconds=ago_s)
    raise ValueError(f"{text!r} is not a time: write 14:30, 2027-01-31 14:30, 10min (ago) or +90s")


_address_option = option(parse_address, "ADDRESS")
_time_option = option(parse_moment, "TIME")


def _daemon_status(socket: Path | None) -> Status | None:
    with suppress(DamondError):
        return Client(socket).status()
    return None


def _live_log(status: Status | None) -> Path:
    """The log that the daemon writes or, if it isn't running, the configured one."""
    if status and status.audit_log:
        return Path(status.audit_log)

    path = load_config().audit.path
    with suppress(OSError):  # The search reports it.
        if not (path.parent.exists() and log_files(path)):
            raise InputError(
                f"there is no audit log at {path}. The daemon writes one once it runs. "
                "For another log, give --audit FILE."
            )
    return path


def _why_none(status: Status | None, target: str | None) -> list[str]:
    """What the daemon knows that explains an empty answer."""
    if status is None:
        return []
    if not status.targets:
        return ["The daemon has no targets."]
    asked = [each for each in status.targets if target in (None, each.name)]
    if not asked:
        names = ", ".join(each.name for each in status.targets)
        return [f"The daemon has no target called {target}. It has: {names}."]
    return [
        f"{each.name} is {each.state.replace('_', ' ')}" + (f": {each.why}." if each.why else ".")
        for each in asked
        if each.state != "active" or each.why
    ]


def command(
    target: TargetArgument = None,
    address: Annotated[
        list[int] | None, _address_option(help="Only ranges that hold one of these.")
    ] = None,
    pid: Annotated[list[int] | None, typer.Option(help="Only these processes.")] = None,
    action: Annotated[
        list[Action] | None, typer.Option(case_sensitive=False, help="Only these actions.")
    ] = None,
    since: Annotated[
        Any, _time_option(help="From 14:30, 2027-01-31 14:30, 10min (ago) or +90s (of a trace).")
    ] = None,
    until: Annotated[Any, _time_option(help="Up to this time.")] = None,
    events: Annotated[
        bool, typer.Option("--events", help="Also show outcomes, pauses, reloads and the like.")
    ] = False,
    limit: Annotated[
        int, typer.Option("--limit", "-n", min=1, max=100_000, help="Show the newest so many.")
    ] = 10,
    all_features: Annotated[
        bool, typer.Option("--all-features", help="Show the effect of every feature.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the log's own lines.")] = False,
    audit: Annotated[
        Path | None, typer.Option(help="The audit log.", show_default="the daemon's")
    ] = None,
    socket: SocketOption = None,
) -> None:
    """Show the latest decisions for a target, address or time, with their reasons."""
    if since is not None and type(since) is type(until) and since > until:
        raise InputError("--since is later than --until")
    status = None if audit else _daemon_status(socket)
    path = audit or _live_log(status)
    query = Query(target, action or (), pid or (), address or (), since, until, events)
    search = Search(path, query)
    lines = list(islice(search, limit))
    for line in reversed(lines):
        if as_json:
            typer.echo(line.strip())
        elif text := describe(line, all_features=all_features):
            typer.echo(text + "\n")
        else:
            search.damaged_lines += 1
    for remark in search.skipped_files:
        typer.echo(printable(remark), err=True)
    if search.damaged_lines:
        typer.echo(f"Damaged lines skipped: {search.damaged_lines}.", err=True)
    if not lines:
        typer.echo("No decision matches." + ("" if events else " Try --events."), err=True)
        for remark in _why_none(status, target)[:limit]:
            typer.echo(printable(remark), err=True)
    elif len(lines) == limit and not as_json:
        typer.echo(f"Any older ones are left out: --limit is {limit}.", err=True)
