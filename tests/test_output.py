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
