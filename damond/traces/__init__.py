"""Traces: what DAMON's tools write, and damond's own recordings."""

from damond.traces.ticks import Tick
from damond.traces.trace import Trace, open_trace

__all__ = ["Tick", "Trace", "open_trace"]
