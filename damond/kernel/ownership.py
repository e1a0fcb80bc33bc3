"""Sharing DAMON: take a kdamond only if it is free, and clean up only what is provably ours.

Writing `nr_kdamonds` destroys everyone's stopped configuration, and a kdamond outlives a killed
daemon. So a claim is kept in a locked file, and its random token is also written into the
kdamond's configuration. The lock tells whether the owner lives; the token, whether the kdamond is
still the one that it set up.
"""

import errno
import fcntl
import os
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import pydantic

from damond.kernel import files
from damond_policy.errors import DamondError

KDAMONDS = Path("/sys/kernel/mm/damon/admin/kdamonds")
CLAIM_FILE = Path("/run/damond/damon.claim")
MODULES = Path("/sys/module")

# Fixed virtual ranges have nothing to update, so this interval is free to carry the token.
_TOKEN_FILE = "contexts/0/monitoring_attrs/intervals/update_us"
_BUSY_FOR_S = 10.0


class DamonTakenError(DamondError):
    """DAMON is in use by something else."""


class Holder(NamedTuple):
    """Who has DAMON, and what to do about it."""

    problem: str
    fix: str

    def error(self) -> DamonTakenError:
        return DamonTakenError(f"{self.problem}. {self.fix}")


def boot_id() -> str:
    return files.read("/proc/sys/kernel/random/boot_id").decode().strip()


def _patiently[Result](access: Callable[[], Result], path: str | Path) -> Result:
    """Wait out the EBUSY that another user of DAMON's files can cause, even to a reader."""
    deadline = time.monotonic() + _BUSY_FOR_S
    while True:
        try:
            return access()
        except OSError as error:
            if error.errno != errno.EBUSY or time.monotonic() > deadline:
                raise OSError(error.errno, error.strerror, str(path)) from None
        time.sleep(0.01)


def store(path: Path, value: object) -> None:
    _patiently(lambda: files.write(path, value), path)


def load(path: str | Path) -> str | None:
    """A DAMON file's value, or None if its folder has been removed."""
    try:
        return _patiently(lambda: files.read(path), path).decode().strip()
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ENODEV):
            raise
        return None


class Claim(pydantic.BaseModel):
    """Who set up which kdamond."""

    version: int = 1
    boot_id: str
    pid: int
    token: int
    borrowed: int | None
    """The number of an empty kdamond that someone else made for us; None if we made it."""

    @cached_property
    def folder(self) -> Path:
        return KDAMONDS / str(self.borrowed or 0)

    def holds(self) -> bool:
        """Whether the kdamond is still the one that this claim set up."""
        return load(f"{self.folder}/{_TOKEN_FILE}") == str(self.token)

    def running(self) -> bool:
        return load(f"{self.folder}/state") == "on"

    def covers(self) -> bool:
        """Whether it holds, or its owner was killed before it could write the token."""
        targets = load(self.folder / "contexts/0/targets/nr_targets")
        return self.holds() or (targets in (None, "0") and self.folder.exists() and self._alone())

    def _alone(self) -> bool:
        return self.borrowed is not None or _count() == 1

    def stop(self) -> None:
        if self.running():
            with suppress(PermissionError):  # It has just stopped by itself.
                store(self.folder / "state", "off")

    def release(self) -> bool:
        """Leave DAMON as it was found. Returns whether anything of ours was there."""
        if not self.covers():
            return False
        self.stop()
        if self.borrowed is None:
            store(KDAMONDS / "nr_kdamonds", 0)
        else:
            store(self.folder / "contexts/nr_contexts", 0)
        return True


def _count() -> int:
    return int(load(KDAMONDS / "nr_kdamonds") or 0)


def _recorded_claim() -> Claim | None:
    try:
        claim = Claim.model_validate_json(CLAIM_FILE.read_bytes())
    except OSError, pydantic.ValidationError:
        return None
    return claim if claim.version == 1 and claim.boot_id == boot_id() else None


def _another_damond() -> Holder:
    claim = _recorded_claim()
    who = f"another damond (pid {claim.pid})" if claim else "another damond"
    return Holder(
        f"DAMON is in use by {who}", "Stop that one, or add the target to its configuration."
    )


def _other_user(borrowed: int | None) -> Holder | None:
    for module in ("damon_reclaim", "damon_lru_sort", "damon_stat"):
        switch = MODULES / module / "parameters/enabled"
        if files.setting(switch) == "Y":
            return Holder(
                f"DAMON is in use by the kernel's {module.upper()}",
                f"Turn it off with: echo N > {switch} (at boot: {module}.enabled=N)",
            )
    if borrowed is not None:
        if load(KDAMONDS / f"{borrowed}/contexts/nr_contexts") == "0":
            return None
        return Holder(
            f"kdamond {borrowed} is missing or already configured",
            f"Name one in {KDAMONDS} whose contexts/nr_contexts is 0.",
        )
    folders = [KDAMONDS / str(number) for number in range(_count())]
    for folder in folders:
        if load(folder / "state") == "on":
            return Holder(
                f"DAMON is in use by another tool: kdamond {folder.name} is running "
                f"as pid {load(folder / 'pid')}",
                f"Stop that tool (for damo: damo stop), then: echo 0 > {KDAMONDS}/nr_kdamonds",
            )
    if folders:
        return Holder(
            "DAMON holds another tool's stopped configuration",
            f"If it is no longer needed, remove it with: echo 0 > {KDAMONDS}/nr_kdamonds",
        )
    return None


def other_damond() -> Holder | None:
    """One at a time watches a host, whatever its source."""
    with suppress(FileNotFoundError, PermissionError), CLAIM_FILE.open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return _another_damond()
    return None


def holder(borrowed: int | None = None) -> Holder | None:
    """What would keep `claimed` from succeeding. Changes nothing."""
    if running := other_damond():
        return running
    leftover = _recorded_claim()
    return None if leftover and leftover.covers() else _other_user(borrowed)


@contextmanager
def locked() -> Iterator[int]:
    file = files.open_own(CLAIM_FILE)
    try:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise _another_damond().error() from None
        yield file
    finally:
        os.close(file)


def _release_leftover(file: int) -> bool:
    leftover = _recorded_claim()
    released = leftover is not None and leftover.release()
    os.ftruncate(file, 0)
    return released


def clean_up() -> bool:
    """Remove the kdamond of a damond that was killed. Returns whether there was one."""
    if not CLAIM_FILE.exists():
        return False
    with locked() as file:
        return _release_leftover(file)


@contextmanager
def claimed(borrowed: int | None = None) -> Iterator[Claim]:
    """Own a kdamond with one empty context for as long as the block runs."""
    with locked() as file:
        _release_leftover(file)
        if taken := _other_user(borrowed):
            raise taken.error()
        token = 3_000_000_000 + secrets.randbelow(1_000_000_000)
        claim = Claim(boot_id=boot_id(), pid=os.getpid(), token=token, borrowed=borrowed)
        os.pwrite(file, claim.model_dump_json().encode(), 0)
        try:
            if borrowed is None:
                store(KDAMONDS / "nr_kdamonds", 1)
            store(claim.folder / "contexts/nr_contexts", 1)
            store(claim.folder / _TOKEN_FILE, token)
            yield claim
        finally:
            claim.release()
            os.ftruncate(file, 0)
