"""damond's own recordings: everything that the live engine was told, to the bit."""

import math
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Self

import msgspec
import numpy as np
from pydantic import ValidationError

from damond.traces.frames import FrameWriter, read_frames
from damond.traces.snapshot import MAX_TIME_S, Remarks, TraceError
from damond.traces.stream import Stream
from damond.traces.ticks import Sizes, Tick
from damond_policy.cells import Cells
from damond_policy.cells.projection import MAX_ADDRESS
from damond_policy.observation import MAX_TIERS, Feedback, Observation, Reclaim, Room, TierTerms
from damond_policy.settings import Settings

MAX_RECORDED_CELLS = 1 << 21
"""Of all the targets that are being recorded at one time."""
MAX_RECORDED_TARGETS = 10_000
_MAX_VALUE = 1e15
_PART_FRAME_BYTES = 1024  # Two file names fit.

_Seconds = Annotated[float, msgspec.Meta(ge=0, le=MAX_TIME_S)]
_Bytes = Annotated[float, msgspec.Meta(ge=0, le=_MAX_VALUE)]
_FEW = msgspec.Meta(max_length=4096)
_MANY = msgspec.Meta(max_length=1 << 16)
_Tier = tuple[
    Annotated[str, msgspec.Meta(pattern=r"^\w{0,32}\Z")],
    Annotated[float, msgspec.Meta(ge=1e-6, le=1e6)],
    Annotated[float, msgspec.Meta(gt=0)],
    _Seconds,
    Annotated[tuple[Annotated[int, msgspec.Meta(ge=0, le=1 << 62)], ...], _MANY],
]
_Settings = Annotated[dict[str, bool | int | float | str | None], _FEW]


class _Array(msgspec.Struct, array_like=True):
    dtype: Annotated[str, msgspec.Meta(pattern=r"^[<|>][biufSU][0-9]{1,7}\Z")]
    shape: Annotated[tuple[Annotated[int, msgspec.Meta(ge=0)], ...], _FEW]
    data: bytes

    @classmethod
    def of(cls, values: np.ndarray) -> Self:
        return cls(values.dtype.str, values.shape, values.tobytes())

    def values(self) -> np.ndarray:
        return np.frombuffer(self.data, self.dtype).reshape(self.shape).copy()

    def toggled(self, other: _Array | None) -> _Array:
        """XOR with the tick before turns what didn't change into zeros. Twice undoes it."""
        if other is None or len(other.data) != len(self.data):
            return self
        data = np.frombuffer(self.data, np.uint8) ^ np.frombuffer(other.data, np.uint8)
        return _Array(self.dtype, self.shape, data.tobytes())


class _Begin(msgspec.Struct, array_like=True, tag=0):
    target: int
    name: Annotated[bytes, msgspec.Meta(max_length=1 << 16)]
    settings: _Settings
    model_checksum: str
    state: Annotated[dict[str, _Array], _FEW] | None
    residency_known: bool


class _Change(msgspec.Struct, array_like=True, tag=1):
    target: int
    settings: _Settings
    model_checksum: str


class _Feedback(msgspec.Struct, array_like=True):
    near: _Array
    far: _Array
    returned: _Array
    stall_s: float
    rooms: Annotated[list[tuple[float, tuple[int, ...] | None]], _MANY] | float
    """Version 1 has one number, for all."""
    may_page_out: bool | _Array
    reclaim: tuple[bool, _Bytes, _Bytes] = (False, 0.0, 0.0)
    """Not in version 1."""


class _Tick(msgspec.Struct, array_like=True, tag=2):
    target: int
    time_s: _Seconds
    covered_s: _Seconds
    layout: _Array | None
    """Rows of spaces, distances from the cell before, and sizes. Only when it has changed."""
    accesses: _Array
    feedback: _Feedback | None
    own_share: _Array | None = None
    """Only when it or the layout has changed. A 0 by 0 one stands for None. Not in version 1."""
    sizes: Sizes | None = None
    """Only when they have changed. Not in version 1."""
    tiers: Annotated[list[_Tier], msgspec.Meta(min_length=1, max_length=MAX_TIERS)] | None = None
    """The same."""


class _End(msgspec.Struct, array_like=True, tag=3):
    target: int


class _Part(msgspec.Struct, array_like=True, tag=4):
    """The first frame of a file that the daemon may delete, for as long as it has this name."""

    name: bytes
    recording: bytes
    number: int


_Message = _Begin | _Change | _Tick | _End | _Part


@dataclass
class _Target:
    """What writer and reader both know of a target, so that a frame needn't repeat it."""

    number: int
    name: str
    settings: Settings
    model_checksum: str
    state: dict[str, np.ndarray] | None = None
    time_s: float = 0.0
    cells: Cells | None = None
    own_share: np.ndarray | None = None
    near: _Array | None = None
    far: _Array | None = None
    sizes: Sizes | None = None
    tiers: tuple[TierTerms, ...] = (TierTerms(),)


class RecordingWriter:
    """Writes a new recording, readable by its owner alone.

    A method that can't write raises `DamondError`. The file is then closed and stays readable.
    """

    def __init__(self, path: Path, part: tuple[str, int] | None = None) -> None:
        """`part` is the file name of a recording that rotates, and this file's number in it."""
        self._frames = FrameWriter(path)
        self._targets: dict[str, _Target] = {}
        self._begun = 0
        if part:
            self._append(_Part(os.fsencode(path.name), os.fsencode(part[0]), part[1]))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def size_bytes(self) -> int:
        return self._frames.size_bytes

    def begin(
        self,
        name: str,
        settings: Settings,
        model_checksum: str,
        state: dict[str, np.ndarray] | None = None,
        *,
        residency_known: bool = True,
    ) -> None:
        """Note a new engine, and the `state` that it was restored from.

        `residency_known` is false when the cells may be address space that was never resident.
        """
        if name in self._targets:
            self.end(name)
        number, self._begun = self._begun, self._begun + 1
        self._targets[name] = _Target(number, name, settings, model_checksum)
        arrays = None if state is None else {k: _Array.of(np.asarray(v)) for k, v in state.items()}
        raw_name = name.encode(errors="surrogateescape")
        self._append(
            _Begin(number, raw_name, settings.model_dump(), model_checksum, arrays, residency_known)
        )

    def configure(self, name: str, settings: Settings, model_checksum: str) -> None:
        """Note what holds from the next observation on. Nothing is written if it is the same."""
        target = self._targets[name]
        if (settings, model_checksum) != (target.settings, target.model_checksum):
            target.settings, target.model_checksum = settings, model_checksum
            self._append(_Change(target.number, settings.model_dump(), model_checksum))

    def write(self, name: str, observation: Observation, sizes: Sizes | None = None) -> None:
        """Without `sizes`, the last ones still hold."""
        target, cells = self._targets[name], observation.cells
        layout = feedback = own_share = None
        own = observation.own_share
        if own is not target.own_share or (own is not None and cells is not target.cells):
            own_share, target.own_share = _Array.of(np.empty((0, 0)) if own is None else own), own
        if cells is not target.cells:
            distance = cells.start - np.append(0, cells.end)[:-1]
            layout = _Array.of(np.array([cells.space, distance, cells.size_bytes], np.int64))
            target.cells = cells
        if told := observation.feedback:
            near, far = _Array.of(told.near_share), _Array.of(told.far_share)
            may = told.may_page_out
            feedback = _Feedback(
                near.toggled(target.near),
                far.toggled(target.far),
                _Array.of(told.returned_share),
                float(told.stall_s),
                [(float(room.free_bytes), room.spaces) for room in told.rooms],
                _Array.of(may) if isinstance(may, np.ndarray) else bool(may),
                told.reclaim,
            )
            target.near, target.far = near, far
        times_s = float(observation.time_s), float(observation.covered_s)
        accesses = _Array.of(observation.accesses)
        sizes, target.sizes = None if sizes == target.sizes else sizes, sizes or target.sizes
        tiers: list[_Tier] | None = (
            None if observation.tiers == target.tiers else [*observation.tiers]
        )
        target.tiers = observation.tiers
        self._append(
            _Tick(target.number, *times_s, layout, accesses, feedback, own_share, sizes, tiers)
        )

    def end(self, name: str) -> None:
        """Note that a target has gone."""
        self._append(_End(self._targets.pop(name).number))

    def close(self) -> None:
        self._frames.close()

    def _append(self, message: _Message) -> None:
        self._frames.append(msgspec.msgpack.encode(message))


def part_number(path: Path, recording: str) -> int | None:
    """None unless the file was written as a part of that recording, under the name that it has."""
    if not path.is_file(follow_symlinks=False):
        return None
    with path.open("rb") as file, suppress(TraceError, msgspec.DecodeError):
        for _, data in read_frames(Stream(iter([file.read(_PART_FRAME_BYTES)])), Remarks()):
            part = msgspec.msgpack.decode(data, type=_Part)
            ours = (part.name, part.recording) == (os.fsencode(path.name), os.fsencode(recording))
            return part.number if ours else None
    return None


class RecordingReader:
    """The ticks of a recording, in the order that they were written."""

    def __init__(self, stream: Stream, remarks: Remarks) -> None:
        self.residency_known = True
        self._frames = read_frames(stream, remarks)
        self._targets: dict[int, _Target] = {}
        self._names: Counter[str] = Counter()

    def __iter__(self) -> Iterator[Tick]:
        decoder = msgspec.msgpack.Decoder(_Message)
        for place, data in self._frames:
            try:
                tick = self._take(decoder.decode(data))
            except ValidationError as error:
                fault = error.errors()[0]
                raise TraceError(f"{place}: setting {fault['loc'][0]}: {fault['msg']}.") from None
            except (msgspec.DecodeError, ValueError, TypeError, RecursionError) as error:
                raise TraceError(f"{place}: the recording is damaged ({error}).") from None
            if tick:
                yield tick

    def _take(self, message: _Message) -> Tick | None:
        if isinstance(message, _Part):
            return None
        if isinstance(message, _Begin):
            self._begin(message)
            return None
        _require(message.target in self._targets, "an unknown target")
        target = self._targets[message.target]
        if isinstance(message, _Tick):
            return self._tick(target, message)
        if isinstance(message, _Change):
            target.settings = Settings.model_validate(message.settings)
            target.model_checksum = message.model_checksum
        else:
            del self._targets[message.target]
        return None

    def _begin(self, message: _Begin) -> None:
        _require(
            len(self._targets) < MAX_RECORDED_TARGETS,
            f"over {MAX_RECORDED_TARGETS:,} targets at once",
        )
        name = message.name.decode(errors="backslashreplace")
        # A target that restarted had a new engine, so it is a new source.
        while self._names[name]:
            self._names[name] += 1
            name = f"{name} #{self._names[name]}"
        self._names[name] = 1
        settings = Settings.model_validate(message.settings)
        target = _Target(message.target, name, settings, message.model_checksum)
        if message.state is not None:
            target.state = {key: array.values() for key, array in message.state.items()}
        self._targets[message.target] = target
        self.residency_known &= message.residency_known

    def _tick(self, target: _Target, message: _Tick) -> Tick:
        if message.layout:
            target.cells, target.own_share = _cells(message.layout), None
            _require(
                sum(len(each.cells or ()) for each in self._targets.values()) <= MAX_RECORDED_CELLS,
                f"over {MAX_RECORDED_CELLS:,} cells at once",
            )
        if (cells := target.cells) is None:
            raise ValueError("a tick without cells")
        _require(message.time_s >= target.time_s, "time goes back")
        if own := message.own_share:
            target.own_share = _shares(own, cells) if own.shape != (0, 0) else None
        if message.tiers:
            target.tiers = tuple(TierTerms(*each) for each in message.tiers)
        observation = Observation(
            message.time_s,
            message.covered_s,
            cells,
            _per_cell(message.accesses, cells),
            _feedback(target, message.feedback, cells) if message.feedback else None,
            target.own_share,
            target.tiers,
        )
        state, target.state, target.time_s = target.state, None, message.time_s
        if sizes := message.sizes:
            parts_bytes = sizes.watched_bytes + sum(sizes.skipped_bytes.values())
            _require(parts_bytes <= sizes.service_bytes, "a target is smaller than its parts")
            target.sizes = sizes
        about = target.settings, target.model_checksum, state
        return Tick(target.name, observation, (message.time_s,), *about, sizes=target.sizes)


def _feedback(target: _Target, told: _Feedback, cells: Cells) -> Feedback:
    rooms = [(told.rooms, None)] if isinstance(told.rooms, float) else told.rooms
    _require(abs(told.stall_s) <= _MAX_VALUE, "not a number")
    _require(not any(math.isnan(free_bytes) for free_bytes, _ in rooms), "not a number")
    target.near, target.far = told.near.toggled(target.near), told.far.toggled(target.far)
    may = told.may_page_out
    return Feedback(
        _shares(target.near, cells),
        _shares(target.far, cells),
        _shares(told.returned, cells),
        told.stall_s,
        tuple(Room(*room) for room in rooms),
        _per_cell(may, cells, "b") if isinstance(may, _Array) else may,
        Reclaim(*told.reclaim),
    )


def _cells(layout: _Array) -> Cells:
    _require(layout.dtype == "<i8" and len(layout.shape) == 2, "not a layout")
    space, distance, size = layout.values()
    end = (distance + size).cumsum()
    start, step = end - size, np.diff(space)
    inside = (space >= 0) & (start >= 0) & (start < end) & (end <= MAX_ADDRESS)
    ordered = (step > 0) | (step == 0) & (distance[1:] >= 0)
    _require(bool(inside.all() and ordered.all()), "cells out of order")
    return Cells(space, start, end)


def _per_cell(array: _Array, cells: Cells, kind: str = "f") -> np.ndarray:
    _require(array.dtype[1] == kind and array.shape == (len(cells),), "not one value for each cell")
    values = array.values()
    _require(not (np.abs(values) > _MAX_VALUE).any(), "an impossible value")
    return values


def _shares(array: _Array, cells: Cells) -> np.ndarray:
    shares = _per_cell(array, cells)
    _require(not np.isnan(shares).any(), "a share is not a number")
    return shares


def _require(holds: bool, fault: str) -> None:
    if not holds:
        raise ValueError(fault)
