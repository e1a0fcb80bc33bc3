import ctypes
from types import SimpleNamespace

import pytest

from damond.train.folder import whole_folder
from damond_policy.errors import InputError
from damond_policy.predict.model import Model


@pytest.fixture
def folder(tmp_path):
    (path := tmp_path / "model").mkdir()
    Model.load().save(path)
    return path


def contents(path):
    return {each: each.is_file() and each.read_bytes() for each in path.rglob("*")}


@pytest.mark.parametrize("can_exchange", [True, False])
def test_a_model_is_replaced_whole_through_a_link(folder, monkeypatch, can_exchange):
    if not can_exchange:
        monkeypatch.setattr(ctypes, "CDLL", lambda _: SimpleNamespace(renameat2=lambda *_: -1))
    (link := folder.with_name("current")).symlink_to(folder)
    with whole_folder(link, replace=True) as draft:
        (draft / "model.txt").write_text("new")
        assert Model.load(link).names
    assert contents(folder) == {folder / "model.txt": b"new"}
    assert sorted(folder.parent.iterdir()) == [link, folder]
    assert link.is_symlink()


def test_a_model_that_another_run_wrote_meanwhile_is_kept(tmp_path):
    with pytest.raises(InputError, match="already holds a model"), whole_folder(tmp_path):
        Model.load().save(tmp_path)
    assert Model.load(tmp_path).names


def test_an_interruption_leaves_the_old_model_and_no_draft(folder):
    before = contents(folder.parent)
    with pytest.raises(KeyboardInterrupt), whole_folder(folder, replace=True):
        raise KeyboardInterrupt
    assert contents(folder.parent) == before


@pytest.mark.parametrize("name", ["notes.txt", "manifest.json"])
def test_a_folder_with_anything_else_is_refused(folder, name):
    (folder / name).write_text("{}")
    before = contents(folder.parent)
    with pytest.raises(InputError, match="no part of a"), whole_folder(folder, replace=True):
        pass
    assert contents(folder.parent) == before


def test_a_file_that_arrives_during_training_is_not_lost(folder):
    with pytest.raises(InputError, match=r"notes\.txt"), whole_folder(folder, replace=True):
        (folder / "notes.txt").write_text("mine")
    assert (folder / "notes.txt").read_text() == "mine"
