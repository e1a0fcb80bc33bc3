"""A survey's result, for a terminal."""

from collections import Counter
from collections.abc import Iterator, Sequence

from damond import paths
from damond.report.document import ReportBlock, Table, Text, print_blocks
from damond.survey.result import DOUBTS, Result, Service
from damond.units import format_count, format_size
from damond_policy.durations import duration_text

# Besides those that are worth it, this many get a row if they have this much.
_MIN_ROWS, _MIN_ROW_BYTES = 15, 8 << 20
_MAX_NAMED = 8
_MIN_KIND_SHARE = 0.1
_KIND_WORDS = {"file_cache": "page cache"}


def show(result: Result) -> None:
    print_blocks(_blocks(result))
    if result.drop_in:
        # Not through the console, which would fold long lines.
        print(f"\n{result.drop_in}")
        print("Add `dry_run = true` to a target to try it with nothing moved. Then run:")
        print("  sudo damond check-config")
        print("  sudo systemctl enable damond && sudo systemctl reload-or-restart damond")


def _blocks(result: Result) -> Iterator[ReportBlock]:
    services, length = result.services, duration_text(round(result.duration_s))
    if not services:
        yield Text("No service or container was found: no cgroup below the root has a process.")
        return
    early = ", until it was interrupted" * result.interrupted
    yield Text(f"Watched {format_count(len(services), 'service')} for {length}{early}.")
    large = [each for each in services if each.memory_bytes >= _MIN_ROW_BYTES][:_MIN_ROWS]
    shown = [each for each in services if each.worth_it or each.target or each in large]
    yield Table.of(
        shown := shown or services[:1],
        ("Service", lambda each: each.name),
        ("Kind of memory", _kinds),
        ("Memory", lambda each: format_size(each.memory_bytes)),
        ("Idle", lambda each: format_size(each.idle_bytes)),
        ("Could free", _saving),
        text=2,
    )
    if left_out := len(services) - len(shown):
        yield Text(f"{left_out:,} more have little or nothing to free. --json lists all.", "muted")
    if tiered := [each for each in services if each.target]:
        yield Text(f"The running daemon's targets, with its own figures: {_named(tiered)}.")
    yield from _warnings(result, shown)
    yield Text(
        f"A survey of {length} proves little. What was idle may be needed by an hourly job, and "
        "damond also frees memory that is used in bursts. No data was read, so pages are taken to "
        "compress about 3 to 1. Reads of a few huge pages can go unseen. For a closer forecast, "
        "use `damond record` and `damond replay`.",
        "muted",
    )
    yield from _verdict(result)


def _warnings(result: Result, shown: Sequence[Service]) -> Iterator[Text]:
    if barred := [each for each in result.services if each.no_swap]:
        yield Text(f"These may not swap, so nothing can be freed: {_named(barred)}.", "warning")
        yield Text(f"For example, {barred[0].no_swap}.", "muted")
    for doubt, words in DOUBTS.items():
        # The unmeasured rank last, so they are named even if they have no row.
        among = shown if doubt in ("reclaimed", "children") else result.services
        if concerned := [each for each in among if doubt in each.doubts]:
            yield Text(f"{words}: {_named(concerned)}.", "warning")
    yield from (Text(remark, "warning") for remark in result.remarks)


def _verdict(result: Result) -> Iterator[Text]:
    if not (worth := [each for each in result.services if each.worth_it]):
        other = "other " * any(each.target for each in result.services)
        yield Text(f"No {other}service has enough idle memory to be worth a target.", "verdict")
        return
    low = format_size(sum(each.low_bytes for each in worth))
    high = format_size(sum(each.high_bytes for each in worth))
    text = f"{format_count(len(worth), 'service')} could free about "
    text += f"{format_size(result.saving_bytes)} ({low} to {high}). "
    if result.damond_bytes:
        net = (
            f"{'gain' if result.net_bytes > 0 else 'loss'} of {format_size(abs(result.net_bytes))}"
        )
        text += f"After damond's own {format_size(result.damond_bytes)}, that is a net {net}."
    else:
        text += "damond is running already, so its own size is paid for."
    yield Text(text, "verdict")
    if result.drop_in:
        if "\ncgroup = " in result.drop_in:
            yield Text(
                "A container's cgroup goes with it. `each = true` follows a pattern.", "muted"
            )
        yield Text(f"Put this in a new .toml file in {paths.CONFIG}.d/")
    elif result.net_bytes > 0:
        yield Text("No drop-in is needed: the configuration names them already.")


def _kinds(service: Service) -> str:
    kinds = Counter(service.kinds)
    kinds.update({f"{cause} (stays)": size for cause, size in service.skipped_bytes.items()})
    shares = ((kind, size / max(service.memory_bytes, 1)) for kind, size in kinds.most_common())
    return ", ".join(f"{s:.0%} {_KIND_WORDS.get(k, k)}" for k, s in shares if s >= _MIN_KIND_SHARE)


def _saving(service: Service) -> str:
    if service.no_swap:
        return "no swap"
    return format_size(service.saving_bytes) + " freed" * bool(
        service.target and not service.dry_run
    )


def _named(services: Sequence[Service]) -> str:
    largest = sorted(services, key=lambda each: -each.memory_bytes)[:_MAX_NAMED]
    more = f" and {len(services) - _MAX_NAMED:,} more" * (len(services) > _MAX_NAMED)
    return ", ".join(each.name for each in largest) + more
