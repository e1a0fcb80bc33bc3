"""The text of perf.data and trace.dat files, from the tools that wrote them."""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Generator
from contextlib import ExitStack
from dataclasses import dataclass
from io import BufferedIOBase
from typing import cast

from damond.traces.snapshot import TraceError
from damond.traces.stream import Stream, chunks_of

MAX_COPY_BYTES = 4 << 30
"""The tools need a real file, so piped or compressed input is copied to a temporary one."""
_MESSAGE_BYTES = 2000
_INPUT = "/proc/self/fd/0"
# The user can't add an option to a command that damond runs.
_ADVICE = re.compile(r"\s*\(rerun with -v[^)]*\)")
# perf fills in the size of the data when it ends. Written to a pipe, the header has no such field.
_UNFINISHED_PERF = re.compile(rb"(?s)(?:PERFILE2h\0{7}|2ELIFREP\0{7}h).{32}\0{8}")


@dataclass(frozen=True)
class Tool:
    format: str
    magic: tuple[bytes, ...]
    package: str
    command: tuple[str, ...]


TOOLS = (
    # --force only lets perf read a file that another user owns.
    Tool(
        "perf.data",
        (b"PERFILE2", b"2ELIFREP"),
        "linux-perf or perf",
        ("perf", "script", "--force", "--ns", "-F", "comm,tid,time,event,trace", "-i"),
    ),
    Tool("trace.dat", (b"\x17\x08Dtracing",), "trace-cmd", ("trace-cmd", "report", "-N", "-i")),
)


def refuse_unfinished(head: bytes) -> None:
    if _UNFINISHED_PERF.match(head):
        raise TraceError(
            "perf was killed before it finished the file, or is still writing it. "
            "Record again, and stop perf with SIGINT (Ctrl-C)."
        )


def text_of(tool: Tool, source: BufferedIOBase | Stream) -> Generator[bytes]:
    """Run `tool` on a regular file, or on a copy of a stream."""
    name = " ".join(tool.command[:2])
    if not shutil.which(tool.command[0]):
        raise TraceError(
            f"reading a {tool.format} file needs {tool.command[0]}. Install the package "
            f"{tool.package}, or run `{name}` where it was recorded and give damond its output."
        )
    with ExitStack() as stack:
        messages = stack.enter_context(tempfile.TemporaryFile())
        if isinstance(source, Stream):
            source = _copied(source, stack.enter_context(tempfile.TemporaryFile()))
        # The tool gets the open file, so that nothing in a file's name can be taken for an option.
        process = subprocess.Popen(
            [*tool.command, _INPUT],
            stdin=source.fileno(),
            stdout=subprocess.PIPE,
            stderr=messages,
        )
        stack.enter_context(process)
        stack.callback(process.kill)
        yield from chunks_of(cast(BufferedIOBase, process.stdout))
        if process.wait():
            messages.seek(max(0, messages.seek(0, os.SEEK_END) - _MESSAGE_BYTES))
            lines = messages.read().decode(errors="replace").splitlines()
            said = " ".join(line.strip() for line in lines if not line.endswith("Ignoring."))
            said = _ADVICE.sub("", said).replace(_INPUT, "the file")
            raise TraceError(f"`{name}` could not read it: {said or 'it gave no reason'}")


def _copied(stream: Stream, copy: BufferedIOBase) -> BufferedIOBase:
    for chunk in stream:
        copy.write(chunk)
        if copy.tell() > MAX_COPY_BYTES:
            raise TraceError(
                f"over {MAX_COPY_BYTES >> 30} GiB would have to be copied. "
                "Give the file by name and uncompressed."
            )
    copy.flush()
    return copy
