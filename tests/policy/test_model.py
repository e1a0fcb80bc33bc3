import hashlib
import json
import pickle

import lightgbm
import numpy as np
import pytest

from damond_policy.errors import InputError
from damond_policy.predict.features import COLUMN, NAMES
from damond_policy.predict.model import Model
from damond_policy.predict.trees import Trees
from damond_policy.training.dataset import LabelledRows, sample
from damond_policy.training.fit import fit
from damond_policy.training.simulator import simulate
from tests.policy.scenes import model


@pytest.fixture(scope="module")
def rows():
    # The default model is trained on seeds below 1000.
    return LabelledRows.join(
        [sample(simulate(s, 1400, 100), 8000, s, share=0.1) for s in (1001, 1002, 1003)]
    )


@pytest.fixture
def folder(tmp_path):
    model().save(tmp_path)
    return tmp_path


def edit_manifest(folder, change):
    manifest = json.loads((folder / "manifest.json").read_text())
    change(manifest)
    (folder / "manifest.json").write_text(json.dumps(manifest))


def test_contributions_add_up_to_the_margin(rows):
    some = rows.features[::100]
    assert model().contributions(some).sum(axis=1) == pytest.approx(model().margin(some))


@pytest.mark.parametrize(("low_s", "high_s"), [(2, 4), (8, 15), (40, 100), (300, 600)])
def test_the_embedded_model_is_calibrated_at_every_horizon(rows, low_s, high_s):
    horizon_s = rows.features[:, COLUMN["horizon"]]
    some = rows[(low_s <= horizon_s) & (horizon_s <= high_s)]
    p_hot = model().predict(some.features)
    assert p_hot.mean() == pytest.approx(some.hot.mean(), abs=0.06)
    assert p_hot[some.hot].mean() > p_hot[~some.hot].mean() + 0.3


def test_a_model_on_fewer_features_survives_saving(rows, tmp_path):
    small = fit(rows.features, rows.hot, names=["until_next", "since_last"])
    small.save(tmp_path)
    some = rows.features[::200]
    effects = Model.load(tmp_path).contributions(some)
    assert effects.sum(axis=1) == pytest.approx(small.margin(some))
    used = {NAMES[column] for column in np.flatnonzero(effects[:, :-1].any(axis=0))}
    assert used == {"until_next", "since_last"}


def test_a_model_saved_with_a_bom_and_crlf_loads(folder):
    for name, encoding in (("model.txt", "utf-8"), ("manifest.json", "utf-8-sig")):
        (folder / name).write_text((folder / name).read_text(), encoding, newline="\r\n")
    assert Model.load(folder).text == model().text


def test_a_changed_model_file_is_refused(folder):
    (folder / "model.txt").write_text(model().text.replace("leaf_value=", "leaf_value=1", 1))
    with pytest.raises(InputError, match="checksum"):
        Model.load(folder)


def test_another_kind_of_file_with_the_right_checksum_is_refused(folder):
    (folder / "model.txt").write_bytes(b"not trees")
    edit_manifest(folder, lambda m: m.update(sha256=hashlib.sha256(b"not trees").hexdigest()))
    with pytest.raises(InputError, match="not a LightGBM model"):
        Model.load(folder)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: m.update(format_version=2), "format version 2"),
        (lambda m: m.pop("sha256"), "sha256"),
        (lambda m: m["features"].reverse(), "not those of its manifest"),
        (lambda m: m["features"].pop(), "not those of its manifest"),
        (lambda m: m["features"][0].update(name="moon"), "no feature 'moon'"),
        (lambda m: m["features"][0].update(unit="furlongs"), "furlongs"),
    ],
)
def test_a_manifest_that_disagrees_is_refused(folder, change, message):
    edit_manifest(folder, change)
    with pytest.raises(InputError, match=message):
        Model.load(folder)


def test_a_folder_without_a_model_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"manifest\.json: No such file"):
        Model.load(tmp_path)


def test_scores_are_those_of_lightgbms_own_package_even_after_pickling():
    booster, ours = lightgbm.Booster(model_str=model().text), pickle.loads(pickle.dumps(model()))
    rows = np.random.default_rng(0).uniform(0, 50, (200, len(NAMES))).astype(np.float32)
    used = [NAMES.index(name) for name in ours.names]
    assert (ours.margin(rows) == booster.predict(rows[:, used], raw_score=True)).all()
    shap = booster.predict(rows[:, used], pred_contrib=True)
    assert (ours.contributions(rows.astype(float))[:, [*used, -1]] == shap).all()
    with pytest.raises(ValueError, match="number of features"):
        Trees(ours.text).contributions(rows[:, :2])


@pytest.mark.parametrize("key", ["num_class", "num_tree_per_iteration"])
def test_a_model_with_more_outputs_than_there_is_room_for_is_refused(key):
    with pytest.raises(ValueError, match="3 outputs"):
        Trees(model().text.replace(f"\n{key}=1\n", f"\n{key}=3\n"))
