import errno
import itertools
import json
import os
import random
import shutil
from compression import zstd
from datetime import UTC, datetime
from pathlib import Path

import pytest
from typer.testing import CliRunner

from damond import atomic
from damond.audit import parts
from damond.audit.files import RotatedFiles
from damond.audit.search import Query, Search
from damond.cli.main import app

MAX_BYTES = 1 << 16
RELEASED = Path(__file__).parents[1] / "released"


class Log:
    def __init__(self, path):
        self.path, self.written = path, []
        self.restart()

    def restart(self, max_bytes=MAX_BYTES):
        self.files = RotatedFiles(self.path, max_bytes)

    def write(self, count):
        for _ in range(count):
            noise = random.Random(len(self.written)).randbytes(20).hex()
            line = json.dumps({"v": 1, "event": noise, "pad": "x" * 400}, separators=(",", ":"))
            self.files.write(line.encode() + b"\n")
            self.written.append(line.encode())

    def found(self):
        return list(Search(self.path, Query(events=True)))[::-1]

    def size(self):
        return sum(file.lstat().st_size for file in self.path.parent.iterdir())

    def older(self):
        return sorted(self.path.parent.glob("audit.jsonl.*"))


@pytest.fixture
def log(tmp_path):
    return Log(tmp_path / "audit.jsonl")


def test_parts_unpack_in_the_order_of_their_names_to_what_was_written(log):
    log.write(500)
    text = b"".join(zstd.decompress(part.read_bytes()) for part in log.older())
    assert (text + log.path.read_bytes()).splitlines() == log.written == log.found()
    assert len(text) > 3 * MAX_BYTES


def test_the_limit_holds_even_while_a_part_is_both_plain_and_compressed(log, monkeypatch):
    sizes = []
    monkeypatch.setattr(atomic, "sync", lambda _: sizes.append(log.size()))
    for _ in range(2500):
        log.write(1)
        sizes.append(log.size())
    assert 0.85 * MAX_BYTES < max(sizes) <= MAX_BYTES
    found = log.found()
    assert found == log.written[-len(found) :] != log.written


def test_a_lower_limit_holds_from_the_first_line(log):
    log.write(1000)
    log.restart(MAX_BYTES // 4)
    log.write(1)
    assert log.size() <= MAX_BYTES // 4


@pytest.mark.parametrize("kept_share", [0, 0.5, 1])
def test_a_crash_during_compression_loses_and_repeats_no_line(log, monkeypatch, kept_share):
    def die(packed):
        os.truncate(packed, int(kept_share * packed.stat().st_size))
        raise SystemExit

    with monkeypatch.context() as patch:
        patch.setattr(atomic, "sync", die)
        with pytest.raises(SystemExit):
            log.write(100)
    assert log.found() == log.written
    log.restart()
    log.write(1)
    assert log.found() == log.written
    assert [part.name for part in log.older()] == ["audit.jsonl.000000001.zst"]


def test_parts_stay_plain_on_a_full_disk_and_are_compressed_later(log, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(shutil, "copyfileobj", full)
        log.write(40)
    assert [part.suffix for part in log.older()] == [".000000001", ".000000002"]
    assert log.found() == log.written
    log.write(40)
    assert {part.suffix for part in log.older()} == {".zst"}
    assert log.found() == log.written


def test_other_files_outlive_the_parts_around_them(log):
    others = {
        Path(f"{log.path}.000000001"): b"mine\n",
        Path(f"{log.path}.000000002.zst"): zstd.compress(b"mine\n"),
        Path(f"{log.path}.3"): b"mine\n",
        Path(f"{log.path}.20270131"): b'{"v":1,"event":"a copy that I kept"}\n',
    }
    for path, content in others.items():
        path.write_bytes(content)
    log.write(2500)
    assert not Path(f"{log.path}.000000003.zst").exists()
    assert {path: path.read_bytes() for path in others} == others


@pytest.mark.parametrize("damage", [lambda b: b[:-9], lambda b: b[:99] + b"?!" + b[101:]])
def test_why_names_a_damaged_part_and_reads_on_and_the_part_ages_out(log, damage):
    log.write(60)
    part = log.older()[1]
    lost = zstd.decompress(part.read_bytes()).splitlines()
    part.write_bytes(damage(part.read_bytes()))
    result = CliRunner().invoke(app, ["why", "--audit", log.path, "--events", "--json", "-n99"])
    assert result.stdout_bytes.splitlines() == [each for each in log.written if each not in lost]
    assert f"Skipped {part}: it is damaged." in result.stderr
    log.write(2500)
    assert not part.exists()


def test_a_part_that_would_unpack_to_too_much_is_skipped(log):
    Path(f"{log.path}.000000001.zst").write_bytes(zstd.compress(bytes(8 * parts.PART_BYTES)))
    search = Search(log.path, Query(events=True))
    assert list(search) == []
    assert "zstd -d" in search.skipped_files[0]


def test_one_compressed_part_can_be_searched_alone(log):
    log.write(20)
    assert list(Search(log.older()[0], Query(events=True)))[-1] == log.written[0]


def test_parts_from_before_the_time_asked_for_are_not_unpacked(log):
    for number, written_s in ((1, 1000), (2, 3000)):
        (part := Path(f"{log.path}.00000000{number}.zst")).write_bytes(parts.ZSTD_MAGIC)
        os.utime(part, (written_s, written_s))
    search = Search(log.path, Query(since=datetime.fromtimestamp(2000, UTC)))
    assert list(search) == []
    assert search.skipped_files == [f"Skipped {part}: it is damaged."]


def test_rotations_during_a_search_hide_and_repeat_nothing(log):
    log.write(60)
    search = iter(Search(log.path, Query(events=True)))
    newest = next(search)
    log.write(60)
    assert [newest, *search][::-1] == log.written[:60]


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_an_earlier_releases_files_are_read_whole_and_aged_out_oldest_first(log, release):
    stored = (RELEASED / release / "audit.jsonl").read_bytes()
    old = [Path(f"{log.path}.{number}") for number in range(7, 0, -1)]
    for file in (*old, log.path):
        lines = [*stored.splitlines(), b'{"v":1,"event":"%s"}' % file.name.encode()]
        file.write_bytes(b"\n".join(lines) + b"\n")
        log.written += lines
    assert log.found() == log.written
    log.restart(max_bytes := 10 * len(stored))
    counts = []
    while not counts or counts[-1]:
        log.write(50)
        found = log.found()
        assert found == log.written[-len(found) :]
        assert log.size() <= max_bytes
        counts.append(sum(file.exists() for file in old))
    assert [count for count, _ in itertools.groupby(counts)] == [7, 6, 5, 4, 3, 2, 1, 0]
