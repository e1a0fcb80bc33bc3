"""What a pod may ask for. Its author is a tenant, not the node's operator."""

from collections.abc import Mapping
from dataclasses import replace

from pydantic import ValidationError

from damond.config.schema import Defaults, TargetConfig
from damond.config.tunables import TUNABLE_NAMES, key_of, show
from damond_policy.errors import InputError

PREFIX = "damond/"
# The other keys name a path or processes, or spend what pods share: the disk, the page cache.
KEYS = ("enabled", "dry_run", "horizon", "save", "stall_budget", "warmup")
# Memory that keeps coming back is compressed again on the node's CPU. This bounds that work.
EAGER_BYTES_PER_S = 16 << 20
_SWITCHES = {"true": True, "false": False}
_BOUNDS = {"ge": "at least", "gt": "more than", "le": "at most"}


def parse(annotations: Mapping[str, str]) -> Defaults | None:
    """What a pod asks for, or None if it hasn't opted in. Raises InputError for a mistake."""
    own = {k.removeprefix(PREFIX): v for k, v in annotations.items() if k.startswith(PREFIX)}
    if not _switch("enabled", own.pop("enabled", "false")):
        return None
    if unknown := own.keys() - KEYS:
        raise InputError(f"a pod can't set {PREFIX}{min(unknown)}. It can set {', '.join(KEYS)}")
    dry_run = _switch("dry_run", own.pop("dry_run", "false"))
    try:
        return Defaults.model_validate({**own, "dry_run": dry_run})
    except ValidationError as error:
        raise InputError(_describe(error)) from None


def apply(asked: Defaults, node: TargetConfig) -> TargetConfig:
    """The node's settings, with a pod's over them. A pod can't end the node's dry run."""
    own = asked.model_dump(include=set(TUNABLE_NAMES), exclude_unset=True)
    if "stall_share" in own:
        own["save_share"] = None
    old, new = node.settings, node.settings.model_copy(update=own)
    if (
        (new.save_share or 0) > (old.save_share or 0)
        or new.stall_share > old.stall_share
        or new.horizon_s < old.horizon_s
    ):
        rate = min(old.move_bytes_per_s, EAGER_BYTES_PER_S)
        new = new.model_copy(update={"move_bytes_per_s": rate})
    return replace(node, settings=new, dry_run=node.dry_run or asked.dry_run)


def _switch(key: str, value: str) -> bool:
    if value not in _SWITCHES:
        raise InputError(f'{PREFIX}{key}: must be "true" or "false", not {value[:40]!r}')
    return _SWITCHES[value]


def _describe(error: ValidationError) -> str:
    problem = error.errors()[0]
    context = problem.get("ctx", {})
    why = str(context.get("error", problem["msg"]))
    if not problem["loc"]:
        return why
    key = problem["loc"][0]
    for bound in context.keys() & _BOUNDS:
        (name,) = (name for name in TUNABLE_NAMES if key_of(name) == key)
        why = f"must be {_BOUNDS[bound]} {show(name, context[bound])}"
    return f"{PREFIX}{key}: {why}"
