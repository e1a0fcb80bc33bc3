"""Errors that a user can act on. Each message says what is wrong, where, and what to do."""


class DamondError(Exception):
    """The work could not be done."""

    exit_status = 1


class InputError(DamondError):
    """The usage, configuration or input is at fault."""

    exit_status = 2
