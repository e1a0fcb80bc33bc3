"""Signals become flags, which the loop reads between ticks."""

import signal


class Signals:
    """Installs its handlers when it is made."""

    def __init__(self, *, hangup_reloads: bool) -> None:
        self.stop: int | None = None
        self.reload = False
        self._hangup_reloads = hangup_reloads
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            # Under nohup, only a daemon that reloads has a use for the hangup.
            if hangup_reloads or signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, self._handle)

    def _handle(self, number: int, _frame: object) -> None:
        if number == signal.SIGHUP and self._hangup_reloads:
            self.reload = True
        else:
            self.stop = number
