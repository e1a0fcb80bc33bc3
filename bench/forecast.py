"""Forecasts against live runs: python -m bench.forecast DRY LIVE [DRY LIVE ...]

A target of a dry run is paired with the live one of the same name. Where one recording holds both,
give it twice: `X.damond-dry` is then paired with `X.damond-default`.
"""

import argparse
from functools import cache
from pathlib import Path

from damond.replay.result import Forecast, Options
from damond.replay.run import replay_trace
from damond.replay.verdict import mib
from damond.units import parse_duration
from damond_policy.predict.model import Model
from damond_policy.settings import Settings

TOLERANCE, SIZE_TOLERANCE = 0.25, 0.05


def row(name: str, dry: Forecast, live: Forecast) -> str:
    measured, size_bytes = live.saving_bytes, live.service_bytes or 1
    error = dry.saving_bytes - measured
    met = abs(error) <= max(TOLERANCE * measured, SIZE_TOLERANCE * size_bytes)
    return (
        f"| {name} | {mib(size_bytes)} | {mib(dry.saving_bytes)}"
        f" | {mib(dry.low_bytes)} to {mib(dry.high_bytes)} | {mib(measured)}"
        f" | {f'{error / measured:+.0%}' if measured > 0 else '-'} | {error / size_bytes:+.1%}"
        f" | {'yes' if met else 'no'} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recordings", nargs="+", type=Path)
    parser.add_argument("--page-cost", type=parse_duration, default=Settings().page_cost_s)
    parser.add_argument("--model", type=Path)
    given = parser.parse_args()
    if len(given.recordings) % 2:
        parser.error("give the recordings in pairs")
    options, model = Options(Settings(page_cost_s=given.page_cost)), Model.load(given.model)

    @cache
    def forecasts(path: Path) -> dict[str, Forecast]:
        targets = replay_trace(path, options, model).targets
        return {name: each.forecast for name, each in targets.items() if each.forecast}

    print("| Target | MiB | Forecast | Range | Measured | Error | Of its size | Close enough |")
    print("|---|---|---|---|---|---|---|---|")
    for dry_path, live_path in zip(given.recordings[::2], given.recordings[1::2], strict=True):
        rows = [
            row(name.removesuffix(".damond-dry"), dry, live)
            for name, dry in forecasts(dry_path).items()
            if (live := forecasts(live_path).get(name.replace("damond-dry", "damond-default")))
            and (dry.basis, live.basis) == ("simulated", "measured")
        ]
        if not rows:
            parser.error(f"no dry target of {dry_path} has a live one in {live_path}")
        print(*rows, sep="\n", flush=True)


if __name__ == "__main__":
    main()
