"""Many traces at once, on this machine's cores or on a Dask cluster."""

import multiprocessing
import os
import signal
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path

from damond.replay.result import VERSION, Options, Result
from damond.replay.run import replay_trace
from damond_policy.errors import DamondError
from damond_policy.predict.model import Model
from damond_policy.replay.comparison import mean_ratio


@dataclass(frozen=True)
class Failure:
    trace: str
    error: str
    exit_status: int = 1


Answer = tuple[int, Result | Failure]
"""With the trace's place in the list. Answers come in any order."""


@dataclass(frozen=True)
class Summary:
    snapshots: int
    duration_s: float
    """Of all the traces together."""
    verdicts: dict[str, int]
    mean_refault_ratio: float | None
    """Geometric, over the traces that can be judged and have something to save."""
    saved_bytes: int
    monitored_bytes: int
    """Both over the traces that can be judged."""
    saving_bytes: int | None
    """Over the traces that have a forecast."""
    traces: list[Result]
    failures: list[Failure]
    version: int = VERSION


def attempt(path: Path, options: Options, model: Model) -> Result | Failure:
    """Whatever is wrong with one trace, the others go on."""
    try:
        return replay_trace(path, options, model)
    except DamondError as error:
        return Failure(str(path), str(error), error.exit_status)
    except Exception as error:
        return Failure(str(path), f"{path}: {type(error).__name__}: {error}")


_worker_job: list[tuple[Options, Model]] = []


def _set_up_worker(options: Options, model: Model) -> None:
    """Tasks must stay small: one that fills the pool's pipe hangs it if the workers die."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    _worker_job.append((options, model))


def _in_worker(path: Path) -> Result | Failure:
    return attempt(path, *_worker_job[0])


def on_all_cores(paths: Sequence[Path], options: Options, model: Model) -> Iterator[Answer]:
    # Forking is unsafe once LightGBM has started its threads.
    with ProcessPoolExecutor(
        min(len(paths), len(os.sched_getaffinity(0))),
        multiprocessing.get_context("spawn"),
        initializer=_set_up_worker,
        initargs=(options, model),
    ) as pool:
        # A pipe, such as standard input or a shell's <(...), is open in this process alone.
        own = [i for i, path in enumerate(paths) if not _is_shared(path)]
        shared = sorted(set(range(len(paths))) - set(own), key=lambda i: -paths[i].stat().st_size)
        places = {pool.submit(_in_worker, paths[i]): i for i in shared}
        try:
            yield from ((i, attempt(paths[i], options, model)) for i in own)
            for future in as_completed(places):
                path = paths[places[future]]
                try:
                    yield places[future], future.result()
                except BrokenExecutor:
                    why = "a worker process was killed, perhaps for lack of memory."
                    yield places[future], Failure(str(path), f"{path}: {why}")
        finally:
            pool.shutdown(cancel_futures=True)


def _is_shared(path: Path) -> bool:
    return str(path) != "-" and os.path.isfile(path) and not path.is_relative_to("/dev/fd")  # noqa: PTH113


def summarise(answers: Iterable[Answer]) -> Summary:
    """In the order in which the traces were given."""
    ordered = [answer for _, answer in sorted(answers, key=lambda pair: pair[0])]
    results = [each for each in ordered if isinstance(each, Result)]
    judged = [each for each in results if each.verdict.code != "cannot_judge"]
    savings = [each.saving_bytes for each in results if each.saving_bytes is not None]
    return Summary(
        snapshots=sum(each.snapshots for each in results),
        duration_s=sum(each.duration_s for each in results),
        verdicts=dict(Counter(each.verdict.code for each in results)),
        mean_refault_ratio=mean_ratio(
            each.refault_ratio for each in judged if each.verdict.code != "nothing_to_save"
        ),
        saved_bytes=sum(each.policies["damond"].saved_bytes for each in judged),
        monitored_bytes=sum(each.monitored_bytes for each in judged),
        saving_bytes=sum(savings) if savings else None,
        traces=results,
        failures=[each for each in ordered if isinstance(each, Failure)],
    )
