"""CPU time and peak memory of `damond train` on a made-up recording: python -m bench.training"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import typer

from bench.reading import cost_of
from bench.traces import synthetic
from damond.traces.recording import RecordingWriter
from damond.units import format_size
from damond_policy.cells import Cells
from damond_policy.observation import Observation
from damond_policy.settings import Settings


def main(seconds: int = 1000, cells: int = 256) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path, layout = Path(folder, "recording"), Cells.uniform(cells)
        with RecordingWriter(path) as writer:
            writer.begin("target", Settings(), "")
            for tick, snapshot in enumerate(synthetic(seconds, cells, interval_s=1)):
                writer.write(
                    "target", Observation(tick, 1, layout, snapshot.accesses.astype(np.float32))
                )
        cost = cost_of([sys.executable, "-m", "damond", "train", path, "--out", f"{folder}/model"])
    print(f"{seconds} s, {cells} cells: {cost.cpu_s:.0f} s of CPU, {format_size(cost.peak_bytes)}")


if __name__ == "__main__":
    typer.run(main)
