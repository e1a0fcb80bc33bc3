from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from damond.config.schema import Config, TargetSection
from damond.kubernetes.annotations import EAGER_BYTES_PER_S, KEYS, apply, parse
from damond_policy.errors import InputError
from damond_policy.settings import Settings

ALL_KEYS = {field.alias or name for name, field in TargetSection.model_fields.items()}


def target(defaults=None, **keys):
    node = Config(defaults=defaults or {}).resolve("pod", TargetSection(cgroup="pod"))
    asked = parse({f"damond/{key}": value for key, value in ({"enabled": "true"} | keys).items()})
    return asked and apply(asked, node)


def test_only_a_pod_that_says_so_opts_in():
    assert parse({}) is parse({"damond/save": "50%"}) is target(enabled="false") is None
    assert target().settings == Settings()


@pytest.mark.parametrize("key", sorted(ALL_KEYS - {*KEYS} | {"", "save_share"}))
def test_no_other_key_is_a_pods_to_set(key):
    with pytest.raises(InputError, match=f"can't set damond/{key}. It can set enabled, "):
        target(**{key: "true"})


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"enabled": "yes"}, 'damond/enabled: must be "true" or "false"'),
        ({"dry_run": "1"}, "damond/dry_run: must be"),
        ({"horizon": "1s"}, "damond/horizon: must be at least 2"),
        ({"stall_budget": "0%"}, "damond/stall_budget: must be more than 0%"),
        ({"save": "60"}, "damond/save: '60' needs a percent sign"),
        ({"save": "60%", "stall_budget": "1%"}, "not both"),
    ],
)
def test_a_mistake_is_named(keys, message):
    with pytest.raises(InputError, match=message):
        target(**keys)


@given(st.sampled_from(KEYS), st.text() | st.from_regex(r"\d+\.?\d* ?[a-z%]{0,5}", fullmatch=True))
@example("warmup", "9" * 35 + "weeks")
@example("save", "x" * 100_000)
def test_any_value_gives_valid_settings_or_a_short_message(key, value):
    with suppress(InputError):
        Settings(**(target(**{key: value}) or target()).settings.model_dump())
        return
    with pytest.raises(InputError, match=r"^.{10,600}$"):
        target(**{key: value})


def test_a_pod_may_start_a_dry_run_but_not_end_the_nodes():
    assert target(dry_run="true").dry_run
    assert target({"dry_run": True}, dry_run="false").dry_run


def test_a_pods_stall_budget_replaces_the_nodes_share_to_save():
    assert target({"save": "50%"}, stall_budget="0.01%").settings.save_share is None


@pytest.mark.parametrize("keys", [{"save": "100%"}, {"stall_budget": "50%"}, {"horizon": "2s"}])
def test_a_pod_that_asks_for_more_than_the_node_moves_slowly(keys):
    assert target(**keys).settings.move_bytes_per_s == EAGER_BYTES_PER_S
    assert target({"move_rate": "1MiB/s"}, **keys).settings.move_bytes_per_s == 1 << 20


def test_a_pod_that_asks_for_less_keeps_the_nodes_rate():
    settings = target(stall_budget="0.01%", horizon="1min").settings
    assert settings.move_bytes_per_s == Settings().move_bytes_per_s


def test_the_guide_lists_every_annotation():
    guide = (Path(__file__).parents[2] / "docs/containers.md").read_text()
    assert [key for key in KEYS if f"`damond/{key}`" not in guide] == []
