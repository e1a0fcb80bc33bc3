"""Refaults against idle age at 60% saved, leaving one program out.

The traces are of scripted load in an emulated guest. Each is replayed with a model that is built
as the default one is, but from no recording of that trace's program.
"""

from functools import cache
from pathlib import Path

from bench.workloads.catalogue import WORKLOADS
from damond.replay.result import Options
from damond.replay.run import replay_trace
from damond_policy.replay.comparison import mean_ratio
from damond_policy.settings import Settings
from models import recipe

SETS = {"unseen": sorted(Path(__file__).with_name("unseen").glob("*.gz")), "corpus": recipe.CORPUS}
OPTIONS = Options(Settings(save_share=0.6))
model_without = cache(recipe.build)


def main() -> None:
    print("| Trace | Saved | Idle age, MiB | damond, MiB | Ratio | Paged out, ratio |")
    print("|---|---|---|---|---|---|")
    for folder, traces in SETS.items():
        ratios: dict[bool, list[float]] = {True: [], False: []}
        for path in traces:
            name = path.name.split(".")[0]
            result = replay_trace(path, OPTIONS, model_without(recipe.program(path)))
            own, peer = result.policies["damond"], result.policies["idle_age"]
            recurring = name not in WORKLOADS or WORKLOADS[name].recurring
            ratios[recurring].append(result.refault_ratio)
            label = f"{folder}/{name}" if recurring else f"{folder}/{name} (unpredictable)"
            print(
                f"| {label} | {own.saved_share:.1%}"
                f" | {peer.refault_bytes >> 20} | {own.refault_bytes >> 20}"
                f" | {result.refault_ratio:.2f} | {own.pageout_bytes / peer.pageout_bytes:.2f} |",
                flush=True,
            )
        for recurring, kind in ((True, "recurring"), (False, "unpredictable")):
            mean = mean_ratio(ratios[recurring])
            print(f"| **{folder}, {kind}: geometric mean** | | | | **{mean:.2f}** | |")


if __name__ == "__main__":
    main()
