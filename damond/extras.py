"""The optional extras, checked before the work that needs them begins."""

import shlex
import sys
from importlib.util import find_spec

from damond_policy.errors import DamondError

_EXTRA_OF = {"distributed": "cluster", "lightkube": "kubernetes", "httpx2": "kubernetes"}


def require(purpose: str, *modules: str) -> None:
    """Fail with one message unless all `modules` are installed. Nothing is imported."""
    missing = [name for name in modules if find_spec(name) is None]
    if missing:
        extra = _EXTRA_OF.get(missing[0], "analysis")
        raise DamondError(
            f"{purpose} needs the `{extra}` extra (missing: {', '.join(missing)}). "
            f"{_how_to_get(extra)}"
        )


def _how_to_get(extra: str) -> str:
    # The Debian package's environment has no pip, and the pip on PATH would install elsewhere.
    if find_spec("pip") is None:
        return (
            "This installation can't add it. In damond's source folder, on any machine, "
            "run `make dev`, then use .venv/bin/damond."
        )
    pip = f"{shlex.quote(sys.executable)} -m pip"
    return f"In damond's source folder, install it with: {pip} install '.[{extra}]'"
