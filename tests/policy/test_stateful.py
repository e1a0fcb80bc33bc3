"""Saved state outlives changes to the code that wrote it."""

import numpy as np
import pytest

from damond_policy.engine import Engine
from damond_policy.errors import InputError
from damond_policy.settings import Settings
from damond_policy.stateful import Stateful, per_cell, saved
from tests.policy.scenes import block, model, run


class Added(Stateful):
    weights = per_cell("weights", 7, np.float32, 2)
    count = saved("count", 3)


class Later(Engine):
    added = saved("added", Added())


def taught(kind=Engine, ticks=50):
    engine = kind(model(), Settings())
    run(block(ticks, 5, 10), engine)
    return engine


def test_an_array_added_since_starts_at_its_default():
    later = taught(Later, 2)
    later.added.count = 9
    later.restore(taught().state())
    assert later.history.time_s == 49
    assert (later.added.count, later.added.weights.tolist()) == (3, [[7] * 5] * 2)


def test_an_array_that_is_no_longer_known_is_left_out():
    later, engine = taught(Later), Engine(model(), Settings())
    engine.restore(later.state())
    np.testing.assert_equal(engine.state(), taught().state())


def test_renaming_an_attribute_leaves_the_format_as_it_is():
    class Before(Stateful):
        count = saved("count", 0)

    class After(Stateful):
        total = saved("count", 0)

    before, after = Before(), After()
    before.count = 5
    after._load(before._dump())
    assert after.total == 5


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("version", np.array(99)),
        ("planner.decider.out", np.full(5, 0.5)),
        ("planner.stall_budget.owed_s", np.zeros(4)),
        ("planner.stall_budget.credit_s", np.array("much")),
        ("predictor.history.rhythms.due_s", np.zeros((3, 5))),
    ],
)
def test_damage_is_refused_and_changes_nothing(key, value):
    engine = taught(ticks=7)
    before = engine.state()
    with pytest.raises(InputError, match="saved history"):
        engine.restore({**taught().state(), key: value})
    np.testing.assert_equal(engine.state(), before)


def test_all_that_a_part_remembers_is_declared_under_a_key_of_its_own():
    places = list(taught()._places())
    assert len({key for key, _, _ in places}) == len(places)
    for _, owner, _ in places:
        assert vars(owner).keys() - {"cells", "_latest"} == owner._fields.keys()
