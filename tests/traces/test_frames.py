import random
import shutil
from types import SimpleNamespace

import pytest

from damond.traces.frames import FrameWriter
from damond_policy.errors import DamondError


def test_a_recording_stops_before_it_fills_the_disk(tmp_path, monkeypatch):
    writer, noise = FrameWriter(tmp_path / "r"), random.Random(0).randbytes(1 << 20)
    writer.append(noise)
    size = writer.size_bytes
    monkeypatch.setattr(
        shutil, "disk_usage", lambda _: SimpleNamespace(total=1 << 40, free=1 << 29)
    )
    with pytest.raises(DamondError, match=r"nearly full.*intact"):
        writer.append(noise)
    assert (tmp_path / "r").stat().st_size == size
