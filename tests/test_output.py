import signal
from pathlib import Path

import pytest

from damond.output import whole_file
from damond_policy.errors import InputError


def test_the_old_file_stays_until_the_new_one_is_whole(tmp_path):
    path = tmp_path / "out"
    path.write_bytes(b"old")
    with whole_file(path) as file:
        file.write(b"new")
        assert path.read_bytes() == b"old"
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"new"]


def test_an_input_is_refused_under_any_name(tmp_path):
    (tmp_path / "trace").touch()
    (tmp_path / "link").symlink_to("trace")
    with pytest.raises(InputError, match="also an input"):
        whole_file(tmp_path / "link", [tmp_path / "trace"]).__enter__()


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
