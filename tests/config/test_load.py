import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from damond import paths
from damond.config.load import load_config
from damond.config.schema import Audit, Config, TargetSection
from damond.config.tunables import settings_as_toml
from damond_policy.errors import InputError
from damond_policy.settings import Settings

ROOT = Path(__file__).parents[2]
REDIS = '[targets.redis]\nunit = "redis"\n'


@pytest.fixture
def load(tmp_path):
    def write_and_load(text, **drop_ins):
        (tmp_path / "damond.toml.d").mkdir(exist_ok=True)
        for name, content in drop_ins.items():
            (tmp_path / "damond.toml.d" / f"{name}.toml").write_text(content)
        (tmp_path / "damond.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_config(tmp_path / "damond.toml")

    return write_and_load


def test_an_empty_file_and_the_shipped_one_have_no_targets(load):
    assert load("").enabled_targets() == []
    assert load_config(ROOT / "systemd/damond.toml").model_dump() == Config().model_dump()


def test_the_shipped_examples_work_when_uncommented(load):
    text = re.sub(r"^#(?=\S)", "", (ROOT / "systemd/damond.toml").read_text(), flags=re.M)
    config = load(text, redis=(ROOT / "systemd/redis.toml").read_text())
    redis, batch = config.enabled_targets()
    assert (redis.match, redis.dry_run, redis.settings) == (
        "redis-server.service",
        True,
        Settings(),
    )
    assert batch.settings.save_share == 0.4


def test_only_the_default_file_may_be_missing(tmp_path, monkeypatch):
    monkeypatch.setattr(paths, "CONFIG", tmp_path / "none.toml")
    assert load_config() == Config()
    with pytest.raises(InputError, match="No such file"):
        load_config(tmp_path / "none.toml")


def test_a_target_overrides_the_defaults_and_inherits_the_rest(load):
    config = load('[defaults]\nhorizon="1min"\nwarmup="5s"\ndry_run=true\n' + REDIS + 'warmup="9s"')
    (target,) = config.enabled_targets()
    assert target.settings == Settings(horizon_s=60, warmup_s=9)
    assert (target.kind, target.match, target.dry_run) == ("unit", "redis.service", True)


def test_a_targets_own_stall_budget_is_not_displaced_by_a_default_share_to_save(load):
    (target,) = load('[defaults]\nsave="60%"\n' + REDIS + 'stall_budget="1%"').enabled_targets()
    assert target.settings == Settings(stall_share=0.01)


def test_a_drop_ins_stall_budget_replaces_an_earlier_share_to_save(load):
    config = load(REDIS + 'save="60%"', later='[targets.redis]\nstall_budget="1%"')
    assert config.enabled_targets()[0].settings == Settings(stall_share=0.01)


def test_drop_ins_override_key_by_key_in_order_of_name(load):
    config = load(
        REDIS + 'horizon="20s"\n[targets.old]\npid=5',
        b='[targets.redis]\nwarmup="2s"\n[targets.old]\nenabled=false',
        a='[targets.redis]\nwarmup="1s"',
    )
    (target,) = config.enabled_targets()
    assert target.settings == Settings(horizon_s=20, warmup_s=2)


def test_a_relative_path_starts_at_the_file_that_gives_it(load, tmp_path):
    config = load('state_dir = "state"', a='[defaults]\nmodel = "mine"')
    assert config.state_dir == tmp_path / "state"
    assert config.defaults.model == tmp_path / "damond.toml.d/mine"


def test_a_typo_names_its_file_the_key_and_the_nearest_right_one(load):
    with pytest.raises(InputError, match=r"typo\.toml: targets\.redis\.horizn: .* is horizon"):
        load(REDIS, typo='[targets.redis]\nhorizn = "5s"', z='[targets.redis]\nwarmup = "5s"')


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("version = 2\nnovel = 1", "needs a newer damond"),
        ('horizon = "5s"', r"belongs in \[defaults\]"),
        (REDIS + "cells = 99", "belongs in the top"),
        (REDIS + 'horizon = "1s"', "at least 2s"),
        (REDIS + "horizon = 10s", r"line 3.*in quotes"),
        (REDIS + 'horizon =\xa0"10s"', r"line 3.*unusual character.*=\\xa0"),
        (REDIS + "stall_budget = 0.1", "0.1% or 10%"),
        (REDIS + 'save = "9%"\nstall_budget = "1%"', "not both"),
        (REDIS + 'dry_run = "no"', "boolean"),
        (REDIS + "pid = 4", "not unit and pid"),
        ("[targets.a]", "exactly one of"),
        ("[targets.a]\npid = true", "integer"),
        ('[targets.a]\ncgroup = "/sys/fs/cgroup/"', "below the root"),
        ('[targets."a b"]\npid = 4', "a target's name"),
        (f"[targets.{'a' * 65}]\npid = 4", "a target's name"),
        ('[[targets]]\nunit = "a"', r"headed \[targets.NAME\]"),
        ('metrics_address = ":9477"', "127.0.0.1:9477"),
        (REDIS.encode("utf-16"), "Save it as UTF-8"),
        pytest.param("a = " + "[" * 5000, "not valid TOML", id="deep"),
        pytest.param("#" * (2 << 20), "larger than", id="large"),
    ],
)
def test_a_mistake_is_refused_with_its_cause(load, text, message):
    with pytest.raises(InputError, match=rf"damond\.toml: .*{message}"):
        load(text)


def test_a_file_saved_on_windows_reads_the_same(load):
    assert load(REDIS.replace("\n", "\r\n").encode("utf-8-sig")) == load(REDIS)


@pytest.mark.parametrize("aim", [{"save_share": 0.6}, {"stall_share": 0.002}])
def test_printed_settings_read_back(load, aim):
    wanted = Settings(horizon_s=90, move_bytes_per_s=64 << 20, **aim)
    assert load(REDIS + settings_as_toml(wanted)).enabled_targets()[0].settings == wanted


def keys(*sections):
    return {f.alias or n: f for section in sections for n, f in section.model_fields.items()}


def test_any_value_for_any_key_is_accepted_or_refused_cleanly(load):
    values = [
        "1",
        "-1",
        "inf",
        "nan",
        "true",
        '""',
        '"5s"',
        '"\\u0000"',
        "[1]",
        "{a={b=1}}",
        "1e99",
    ]

    @settings(derandomize=True, max_examples=300, deadline=None)
    @given(
        st.sampled_from(["", "[audit]\n", "[defaults]\n", "[targets]\n", "[targets.a]\n", REDIS]),
        st.sampled_from(sorted(keys(Config, Audit, TargetSection))),
        st.sampled_from(values),
    )
    def check(table, key, value):
        try:
            outcome = len(load(f"{table}{key} = {value}").enabled_targets()) <= 1
        except InputError as error:
            outcome = "damond.toml: " in str(error)
        assert outcome

    check()


def test_the_manual_gives_each_key_with_its_meaning_and_default(load):
    manual = (ROOT / "docs/configuration.md").read_text()
    rows = re.findall(r"^\| `(\w+)` \| (?:`(.+?)`|none) \| (.+) \|$", manual, re.M)
    fields = {key: f for key, f in keys(Config, Audit, TargetSection).items() if f.description}
    assert {key: text for key, _, text in rows} == {k: f.description for k, f in fields.items()}
    for key, default, _ in rows:
        table = "" if key in keys(Config) else "[audit]\n" if key in keys(Audit) else REDIS
        if default:
            assert load(f"{table}{key} = {default}").model_dump() == load(table).model_dump()
        else:
            assert fields[key].default is None
