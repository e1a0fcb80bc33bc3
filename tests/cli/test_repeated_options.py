"""Commands are only parsed here: none of them starts."""

import pytest
import typer

from damond.cli.main import app


def parsed(line):
    verb, *words = line.split()
    return typer.main.get_command(app).commands[verb].make_context(verb, words).params


@pytest.mark.parametrize("verb", ["run", "record"])
@pytest.mark.parametrize("kind", ["pid", "unit", "cgroup", "process"])
def test_every_repeated_selector_is_kept(verb, kind):
    assert list(map(str, parsed(f"{verb} --{kind} 11 --{kind} 12")[kind])) == ["11", "12"]


@pytest.mark.parametrize(
    "line",
    [
        "run --config a --config b",
        "record --kdamond 1 --kdamond=2",
        "record --out a -o b",
        "why --audit a --audit b",
        "explain --at 1s --at 2s trace",
        "replay --model a --model b trace",
    ],
)
def test_a_second_value_for_an_option_that_takes_one_is_refused(line):
    with pytest.raises(Exception, match=f"{line.split()[1]} takes one value, but was given 2"):
        parsed(line)


def test_flags_and_a_command_s_own_options_may_repeat():
    found = parsed("run --dry-run --dry-run -- redis-server --save 1 --save 2")
    assert list(found["command"]) == ["redis-server", "--save", "1", "--save", "2"]
