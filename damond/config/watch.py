"""The access sources' names, for the configuration and the command line."""

from typing import Literal, cast, get_args

Watch = Literal["auto", "damon", "faults"]


def parse_watch(value: object) -> Watch:
    if (name := str(value).strip().lower()) not in get_args(Watch):
        raise ValueError(f"must be one of {', '.join(get_args(Watch))}, not {str(value)[:64]!r}")
    return cast("Watch", name)
