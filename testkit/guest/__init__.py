"""Run a command on a Debian kernel in QEMU, so that nothing touches the host's DAMON or swap."""

from pathlib import Path

MARKER = "damond_guest"


class GuestError(Exception):
    """The guest could not be prepared, or stopped before its command did."""


def inside() -> bool:
    """Whether this kernel was booted by this package."""
    return MARKER in Path("/proc/cmdline").read_text().split()


def require_guest() -> None:
    """Stop a program that would change the DAMON, swap or cgroups of a real machine."""
    if not inside():
        raise SystemExit("This runs only in the guest: python -m testkit.guest -- COMMAND")
