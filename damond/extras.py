"""The optional extras, checked before the work that needs them begins."""

from importlib.util import find_spec

from damond_policy.errors import DamondError

_EXTRA_OF = {"distributed": "cluster"}


def require(purpose: str, *modules: str) -> None:
    """Fail with one message unless all `modules` are installed. Nothing is imported."""
    missing = [name for name in modules if find_spec(name) is None]
    if missing:
        extra = _EXTRA_OF.get(missing[0], "analysis")
        raise DamondError(
            f"{purpose} needs the `{extra}` extra (missing: {', '.join(missing)}). "
            f"In damond's source folder, install it with: pip install '.[{extra}]'"
        )
