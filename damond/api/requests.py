"""What every request is checked for."""

from falcon import HTTPNotFound, Request

from damond.api.daemon import Daemon
from damond_policy.errors import InputError


def target_of(request: Request, daemon: Daemon, *others: str) -> str | None:
    """The `target` parameter. Any but it and `others` is refused: a typo would mean all targets."""
    for name, value in request.params.items():
        if name not in ("target", *others):
            raise InputError(f"unknown parameter {name!r}: use {' or '.join(('target', *others))}")
        if not isinstance(value, str):
            raise InputError(f"give {name} only once")
    target = request.get_param("target")
    try:
        daemon.status().check_name(target)
    except InputError as error:
        raise HTTPNotFound(description=str(error)) from None
    return target
