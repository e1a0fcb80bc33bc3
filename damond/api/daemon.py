"""What the API needs from the loop."""

from typing import Protocol

from damond.api.status import Status
lazy from damond_policy.arrays import Floats
lazy from damond_policy.predict.model import Model


class Daemon(Protocol):
    """Called from the server's threads, so nothing here may do a tick's work.

    A `target` is a name from `status()`. For the controls, None means every target; they return
    once `status()` shows their effect.
    """

    def status(self) -> Status: ...

    def pause(self, target: str | None) -> None:
        """Move nothing more, queued moves included, until `resume`, even after a restart."""

    def resume(self, target: str | None) -> None: ...

    def restore(self, target: str | None) -> None:
        """Pause, and start to bring the memory back. The state is `restoring`, then `paused`."""

    def model(self, target: str | None) -> Model:
        """The target's model, or the default one."""

    def recent_rows(self, target: str | None) -> Floats:
        """The feature rows of the last tick, of one target or all. There may be none."""
