import json
import signal
from pathlib import Path

import pytest

from damond.encoding import to_json
from damond.output import OutputKind, whole_file
from damond_policy.errors import InputError

OLD = OutputKind("an old one", lambda file: file.read() == b"old")


def test_the_old_file_stays_until_the_new_one_is_whole(tmp_path, capsys):
    path = tmp_path / "out"
    path.write_bytes(b"old")
    with whole_file(path, OLD) as file:
        file.write(b"new")
        assert path.read_bytes() == b"old"
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"new"]
    assert capsys.readouterr().err == f"Replaced {path}, an old one.\n"


def test_another_kind_of_file_is_refused_under_any_name(tmp_path):
    (tmp_path / "trace").write_text("mine")
    (tmp_path / "link").symlink_to("trace")
    with pytest.raises(InputError, match="link already exists, and is not an old one"):
        whole_file(tmp_path / "link", OLD).__enter__()


def test_a_file_that_appears_during_the_work_is_kept(tmp_path):
    with pytest.raises(InputError, match="already exists"), whole_file(tmp_path / "out", OLD):
        (tmp_path / "out").write_text("mine")
    assert [each.read_text() for each in tmp_path.iterdir()] == ["mine"]


def test_an_empty_file_such_as_mktemp_makes_is_filled(tmp_path, capsys):
    (path := tmp_path / "out").touch()
    with whole_file(path) as file:
        file.write(b"new")
    assert (path.read_bytes(), capsys.readouterr().err) == (b"new", "")


@pytest.mark.parametrize(
    ("name", "message"), [("-", "standard output"), ("loop", "symbolic"), (".", "not a regular")]
)
def test_what_cannot_be_a_file_is_refused(tmp_path, monkeypatch, name, message):
    monkeypatch.chdir(tmp_path)
    Path("loop").symlink_to("loop")
    with pytest.raises(InputError, match=message):
        whole_file(Path(name)).__enter__()


def test_a_killed_command_leaves_no_draft(tmp_path):
    with pytest.raises(SystemExit, match="143"), whole_file(tmp_path / "out"):
        signal.raise_signal(signal.SIGTERM)
    assert (list(tmp_path.iterdir()), signal.getsignal(signal.SIGTERM)) == ([], signal.SIG_DFL)


def test_json_keeps_its_text_but_cannot_drive_a_terminal():
    name = "a\x1b[2J\x9b2J é€"
    data = to_json({"name": name})
    assert (json.loads(data), data.decode().isprintable()) == ({"name": name}, True)
