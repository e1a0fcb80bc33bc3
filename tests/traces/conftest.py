from types import SimpleNamespace

import pytest

from damond.traces import open_trace


@pytest.fixture(scope="session")
def read(tmp_path_factory):
    """Read bytes as a trace file: its raw snapshots or, with `ticks`, its ticks."""
    path = tmp_path_factory.mktemp("traces") / "trace"

    def read(data, ticks=False):
        path.write_bytes(data if isinstance(data, bytes) else b"".join(data))
        with open_trace(path) as trace:
            items = list(trace if ticks else trace.raw_snapshots())
        rows = None if ticks else [rows_of(each) for each in items]
        return SimpleNamespace(trace=trace, items=items, rows=rows, said=" ".join(trace.remarks))

    return read


def rows_of(snapshot):
    columns = snapshot.space, snapshot.start, snapshot.end, snapshot.accesses
    return list(zip(*(column.tolist() for column in columns), strict=True))
