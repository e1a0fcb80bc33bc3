"""Runs damo's file reports where it can't see this machine's DAMON."""

import sys
from pathlib import Path

# damo probes DAMON's sysfs files by writing to them, even for a report on a file.
_HIDE = 'mount -t tmpfs none /sys/kernel/mm && exec "$@"'


def without_damon(*command: str | Path) -> list[str]:
    namespace = ["unshare", "--map-root-user", "--mount"]
    return [*namespace, "sh", "-c", _HIDE, "sh", *map(str, command)]


def damo(*arguments: str | Path) -> list[str]:
    """The command line that runs damo."""
    return without_damon(Path(sys.executable).with_name("damo"), *arguments)
