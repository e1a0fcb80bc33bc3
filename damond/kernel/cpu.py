"""Whether the host has CPU time to spare."""

import math
import os
import time

from damond.kernel import files

MEMORY_S, _LOOK_EVERY_S = 60.0, 5.0
# In cores. A host is short below the first, and stays so up to the second.
_SHORT, _ENOUGH = 0.1, 0.2


def _spare_s() -> float:
    """Time that was idle, or went to niced tasks, which give way."""
    _, _user, nice, _system, idle, iowait, *_ = files.read("/proc/stat").split(maxsplit=6)
    return (int(nice) + int(idle) + int(iowait)) / os.sysconf("SC_CLK_TCK")


class SpareCpu:
    """A fading mean. One spare core is all that damond could use, so more counts as one."""

    def __init__(self) -> None:
        self.short, self._cores = False, 1.0
        self._read_s, self._spare_s = time.monotonic(), _spare_s()

    def look(self) -> bool:
        """Returns whether `short` has changed."""
        if (elapsed_s := time.monotonic() - self._read_s) < _LOOK_EVERY_S:
            return False
        old_s, self._spare_s, self._read_s = self._spare_s, _spare_s(), self._read_s + elapsed_s
        cores = min((self._spare_s - old_s) / elapsed_s, 1)
        self._cores += (self._cores - cores) * math.expm1(-elapsed_s / MEMORY_S)
        was_short, self.short = self.short, self._cores < (_ENOUGH if self.short else _SHORT)
        return self.short != was_short
