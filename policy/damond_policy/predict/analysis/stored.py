"""The reports that are stored beside a model. The daemon runs without them."""

from datetime import UTC, datetime
from pathlib import Path

from pydantic_core import to_json

from damond_policy.predict.model import Model

FORMAT_VERSION = 1
DIAGNOSTICS_FILE, EXPLANATION_FILE = "diagnostics.json", "explanation.json"
REPORT_FILE = "report.html"


def store(path: Path, model: Model, rows: int, source: str, **parts: object) -> None:
    """Write `parts`, with the model that they describe, when, and from which rows."""
    header = {
        "format_version": FORMAT_VERSION,
        "model_sha256": model.manifest.sha256,
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "rows": rows,
        "source": source,
    }
    path.write_bytes(to_json(header | parts, inf_nan_mode="null") + b"\n")
