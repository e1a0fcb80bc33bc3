"""A model folder: LightGBM text, and a manifest that says what it is and proves it whole."""

import hashlib
import re
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
from pydantic import BaseModel, JsonValue, ValidationError

from damond_policy.arrays import Floats
from damond_policy.errors import InputError
from damond_policy.predict.features import COLUMN, FEATURES, NAMES
from damond_policy.predict.trees import Trees

if TYPE_CHECKING:
    import lightgbm

FORMAT_VERSION = 1
MODEL_FILE, MANIFEST_FILE = "model.txt", "manifest.json"
MAX_FILE_BYTES = 64 << 20


class _Versioned(BaseModel):
    format_version: int


class FeatureEntry(BaseModel):
    """A feature as the model was trained on it."""

    name: str
    unit: str
    meaning: str


class Manifest(_Versioned):
    """What a model folder holds."""

    sha256: str
    """Of the model file."""
    features: list[FeatureEntry]
    training: dict[str, JsonValue] = {}
    """How the model was made, for people."""


def probability(margin: Floats) -> Floats:
    """Log-odds as a probability."""
    return 1 / (1 + np.exp(-margin))


class Model:
    """Scores rows that have a column for each of `FEATURES`. It may use only some of them."""

    def __init__(self, text: str, manifest: Manifest, folder: Path | None = None) -> None:
        self.text, self.manifest, self.folder = text, manifest, folder
        self._trees = Trees(text)
        self.names = tuple(entry.name for entry in manifest.features)
        self._columns = slice(None) if self.names == NAMES else [COLUMN[n] for n in self.names]

    @classmethod
    def of_booster(cls, booster: lightgbm.Booster, training: dict[str, JsonValue]) -> Self:
        """Wrap a booster that was trained on named features."""
        text = booster.model_to_string()
        used = [FEATURES[COLUMN[name]] for name in booster.feature_name()]
        manifest = Manifest(
            format_version=FORMAT_VERSION,
            sha256=hashlib.sha256(text.encode()).hexdigest(),
            features=[FeatureEntry(name=f.name, unit=f.unit, meaning=f.meaning) for f in used],
            training=training,
        )
        return cls(text, manifest)

    @classmethod
    def load(cls, folder: Path | None = None) -> Self:
        """Read a model folder, or the embedded one. Raises `InputError` unless all of it agrees."""
        folder = folder or Path(str(files("damond_models")))
        manifest = _read_manifest(folder / MANIFEST_FILE)
        # A checkout or an editor may have changed the line ends, which changes no tree.
        content = _read(folder / MODEL_FILE).replace(b"\r\n", b"\n")
        if hashlib.sha256(content).hexdigest() != manifest.sha256:
            raise InputError(
                f"{folder / MODEL_FILE} doesn't match the checksum in its manifest. "
                "Copy the model's folder again, or train a new one."
            )
        try:
            model = cls(content.decode(), manifest, folder)
        except ValueError as error:
            raise InputError(f"{folder / MODEL_FILE} is not a LightGBM model: {error}") from error
        if re.findall(r"^feature_names=(.*)", model.text, re.MULTILINE) != [" ".join(model.names)]:
            raise InputError(f"{folder}: the model's features are not those of its manifest.")
        if "\nobjective=binary sigmoid:1\n" not in model.text:
            raise InputError(f"{folder}: the model is not a binary classifier.")
        return model

    def save(self, folder: Path) -> None:
        """Write the model and its manifest into an existing folder."""
        (folder / MODEL_FILE).write_text(self.text)
        (folder / MANIFEST_FILE).write_text(self.manifest.model_dump_json(indent=2) + "\n")

    def margin(self, rows: Floats) -> Floats:
        """The log-odds that each row's cell is accessed within its horizon."""
        if not len(rows):
            return np.empty(0)
        # Neighbouring cells often share their whole past, so each run of equal rows is scored once.
        used = rows[:, self._columns]
        new = np.ones(len(rows), bool)
        (used[1:] != used[:-1]).any(axis=1, out=new[1:])
        return self._trees.margins(used[new])[new.cumsum() - 1]

    def predict(self, rows: Floats) -> Floats:
        """`p_hot` for each row."""
        return probability(self.margin(rows))

    def contributions(self, rows: Floats) -> Floats:
        """Exact TreeSHAP in log-odds: a column for each of `FEATURES`, and then the bias."""
        result = np.zeros((len(rows), len(NAMES) + 1))
        if len(rows):
            shap = self._trees.contributions(rows[:, self._columns])
            result[:, :-1][:, self._columns] = shap[:, :-1]
            result[:, -1] = shap[:, -1]
        return result


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(
            f"{path}: {error.strerror}. A model is a folder as `damond train` writes it."
        ) from error
    if len(content) > MAX_FILE_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_FILE_BYTES >> 20} MiB.")
    return content


def _read_manifest(path: Path) -> Manifest:
    text = _read(path).decode("utf-8-sig", "replace")
    try:
        version = _Versioned.model_validate_json(text).format_version
        if version != FORMAT_VERSION:
            raise InputError(
                f"{path} has format version {version}, and this damond reads {FORMAT_VERSION}. "
                "Upgrade damond, or train the model again."
            )
        manifest = Manifest.model_validate_json(text)
    except ValidationError as error:
        first = error.errors()[0]
        place = "".join(f"{part}: " for part in first["loc"])
        raise InputError(f"{path} is not a model manifest: {place}{first['msg']}") from error
    for entry in manifest.features:
        if entry.name not in COLUMN or FEATURES[COLUMN[entry.name]].unit != entry.unit:
            raise InputError(
                f"{path}: this damond has no feature {entry.name!r} in {entry.unit!r}. "
                "Train the model again with this version."
            )
    return manifest
