from types import SimpleNamespace

import numpy as np
import pytest

from damond.config.schema import TargetConfig
from damond.daemon.state import HistoryHeader, StateFolder, Switches
from damond.daemon.target import Target
from damond.kernel.ownership import boot_id
from damond.tiers.host import HostTiers
from damond_policy.engine import Engine
from damond_policy.errors import InputError
from damond_policy.settings import Settings
from tests.policy import scenes


def test_a_history_with_a_damaged_array_header_is_refused(tmp_path):
    path, header = (
        tmp_path / "db.history.npz",
        HistoryHeader(boot_id=boot_id(), origin_s=0, identities=[]),
    )
    np.savez(path, header=header.model_dump_json(), ages=np.zeros(9999))
    folder = StateFolder(tmp_path)
    assert folder.load_history("db")[0] == header
    path.write_bytes(path.read_bytes().replace(b"(9999,), }", b"(9999,), {"))
    with pytest.raises(InputError, match="is damaged"):
        folder.load_history("db")


def test_a_link_in_a_drafts_place_is_not_followed(tmp_path):
    (tmp_path / "other").write_text("mine")
    (tmp_path / "paused.json.new").symlink_to("other")
    folder = StateFolder(tmp_path)
    folder.save("paused", Switches(everything=True))
    assert folder.load("paused", Switches).everything
    assert (tmp_path / "other").read_text() == "mine"


def test_a_saved_history_is_there_to_guide_the_first_layout(tmp_path):
    engine, folder = Engine(scenes.model(), Settings()), StateFolder(tmp_path)
    scenes.run(scenes.block(3, 7), engine)
    header = HistoryHeader(boot_id=boot_id(), origin_s=0, identities=[])
    folder.save_history("db", header, engine.state())
    folder.close()
    config = TargetConfig("db", "process", "db", Settings(), None, dry_run=False)
    services = SimpleNamespace(
        folder=folder,
        tiers=HostTiers(),
        **dict.fromkeys(["mover", "delays", "sample_s", "controls", "journal"]),
    )
    assert len(Target(config, scenes.model(), services).engine.history.cells) == 7
