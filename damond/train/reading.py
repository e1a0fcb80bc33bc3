"""Reads traces into workloads, with progress."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from rich.progress import Progress

from damond.report.document import Text
from damond.report.terminal import shown
from damond.text import printable
from damond.traces import Trace, open_trace
from damond_policy.durations import duration_text
from damond_policy.errors import InputError
from damond_policy.training.workloads import Sampling, Workload, collect

JSON_VERSION = 1
_NAMED = 5


@dataclass
class Reader:
    """Reads the traces of one command, which share its memory."""

    paths: Sequence[Path]
    sampling: Sampling
    progress: Progress
    remarks: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        """Find a mistyped name now, and not after a week's recording has been read."""
        if [str(path) for path in self.paths].count("-") > 1:
            raise InputError("standard input can be read only once.")
        for path in self.paths:
            if str(path) != "-" and not path.exists():
                raise InputError(f"{path}: No such file or directory")

    def read(self, paths: Sequence[Path]) -> list[Workload]:
        workloads = []
        for path in paths:
            with open_trace(path) as trace:
                name = printable(self._name(path, trace))
                ticks = shown(trace, f"Reading {name}", self.progress)
                observations = ((printable(tick.source), tick.observation) for tick in ticks)
                workloads += collect(name, observations, self.sampling, len(self.paths))
                self.remarks += [f"{name}: {remark}" for remark in trace.remarks]
        return workloads

    def steps(self) -> Callable[[str], None]:
        """A function that shows what is being done, once the traces are read."""
        task = self.progress.add_task("", total=None)
        return lambda step: self.progress.update(task, description=step)

    def opening(self, lead: str, workloads: Sequence[Workload]) -> list[Text]:
        """How every report begins: a sentence that names the workloads, and the remarks."""
        names = [f"{each.name} ({duration_text(each.duration_s)})" for each in workloads]
        more = f" and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
        remarks = (Text(remark, "muted") for remark in self.remarks)
        return [Text(f"{lead} {', '.join(names[:_NAMED])}{more}."), *remarks]

    def as_json(self, workloads: Sequence[Workload]) -> dict[str, object]:
        """How every `--json` result begins."""
        return {
            "format_version": JSON_VERSION,
            "workloads": [
                {"name": w.name, "duration_s": w.duration_s, "rows": len(w.rows)} for w in workloads
            ],
            "remarks": self.remarks,
            "horizon_s": self.sampling.horizon_s,
        }

    def _name(self, path: Path, trace: Trace) -> str:
        unique = [each.name for each in self.paths].count(path.name) == 1
        return path.name if unique and str(path) != "-" else trace.name
