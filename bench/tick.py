"""A tick and a decision's SHAP, against the reference model.

A tick is features, scores and decisions for 10,000 cells, and its peer `predict` alone on as many
rows. SHAP's peer is that model's own. Figures are median ratios of CPU time on one thread.
"""

import time
from collections.abc import Callable
from functools import partial
from statistics import median

import numpy as np

from bench.reference import reference_model
from bench.table import print_table
from damond.traces import open_trace
from damond_policy.cells import Cells
from damond_policy.engine import Engine
from damond_policy.observation import Observation
from damond_policy.predict.model import Model
from damond_policy.settings import Settings
from models.recipe import CORPUS

CELLS, WARM_TICKS, TIMED_TICKS, SHAP_ROWS = 10_000, 300, 200, 20


def _cpu_s(work: Callable[[], object]) -> float:
    began_s = time.process_time()
    work()
    return time.process_time() - began_s


def _ticks() -> list[Observation]:
    """The corpus's recordings side by side, shifted in time, until there are enough cells."""
    count, recordings = WARM_TICKS + TIMED_TICKS, []
    for path in CORPUS:
        with open_trace(path) as trace:
            recordings.append(np.array([tick.observation.accesses for tick in trace]))
    copies = [one[shift : shift + count] for shift in range(0, 400, 37) for one in recordings]
    cells = Cells.uniform(CELLS)
    rows = np.ascontiguousarray(np.hstack(copies)[:, :CELLS])
    return [Observation(tick * 1.08, 1.08, cells, row) for tick, row in enumerate(rows)]


def time_ratios() -> dict[str, float]:
    """damond's CPU time over the peer's: the median of pairs that are measured in turn."""
    peer, peer_rows = reference_model(count=CELLS)
    ticks, model = _ticks(), Model.load()
    ratios = {}
    for name, share in (("A tick, stall budget", None), ("A tick, 60% saved", 0.6)):
        engine = Engine(model, Settings(save_share=share, move_bytes_per_s=1 << 32))
        for observation in ticks[:WARM_TICKS]:
            rows = engine.step(observation).features
        ratios[name] = median(
            _cpu_s(partial(engine.step, observation))
            / _cpu_s(partial(peer.predict, peer_rows, num_threads=1))
            for observation in ticks[WARM_TICKS:]
        )
    explain_peer = partial(peer.predict, pred_contrib=True, num_threads=1)
    ratios["SHAP"] = median(
        _cpu_s(partial(model.contributions, rows[first :: CELLS // SHAP_ROWS]))
        / _cpu_s(partial(explain_peer, peer_rows[first :: CELLS // SHAP_ROWS]))
        for first in range(30)
    )
    return ratios


def main() -> None:
    rows = ((name, x, 0.1 if name == "SHAP" else 0.5) for name, x in time_ratios().items())
    print_table(("What", "Ratio", "Target"), rows)


if __name__ == "__main__":
    main()
