import json

import pytest

from damond.config.schema import Config, TargetSection
from damond.kernel import cgroups
from damond.targets import each, names, per_cgroup

ID = "ab" * 32


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setattr(cgroups, "ROOT", tmp_path / "cgroups")
    monkeypatch.setattr(cgroups, "of", lambda _: tmp_path / "cgroups/a/damond.service")
    monkeypatch.setattr(each, "LOOK_EVERY_S", 0)
    for name in ("DOCKER", "PODMAN", "POD_LOGS"):
        monkeypatch.setattr(names, name, tmp_path / name)
    return tmp_path / "cgroups"


def patterns(*matches, **settings):
    sections = [TargetSection(cgroup=match, each=True, **settings) for match in matches]
    return [Config().resolve(f"rule-{number}", one) for number, one in enumerate(sections)]


def make(root, *folders):
    for folder in folders:
        (root / folder).mkdir(parents=True)


def test_matches_come_and_go_and_the_rest_keep_their_names(root):
    make(root, "b/web.service", "a/damond.service")
    matches, configured = each.Matches(), patterns("*/*.service", save="30%")
    first = matches.expand(configured)
    assert [(one.name, one.match) for one in first] == [("web", "b/web.service")]
    assert first[0].settings == configured[0].settings
    assert matches.expand(configured) is first

    make(root, "a/web.service")
    named = {one.name: one.match for one in matches.expand(configured)}
    assert named == {"web": "b/web.service", "web-2": "a/web.service"}
    (root / "b/web.service").rmdir()
    assert [one.name for one in matches.expand(configured)] == ["web-2"]


def test_a_cgroup_is_in_one_target_and_its_name_is_no_pattern(root):
    make(root, "a/[x]*/inner", "a/x")
    found = each.Matches().expand(patterns("a/*", "a/*/*"))
    assert sorted(path.name for one in found for path in cgroups.matching(one.match)) == [
        "[x]*",
        "x",
    ]


def test_past_the_limit_newcomers_wait_and_status_says_so(root, monkeypatch):
    monkeypatch.setattr(per_cgroup, "MAX_TARGETS", 2)
    make(root, "y", "z")
    matches, configured = each.Matches(), patterns("*")
    matches.expand(configured)
    make(root, "x")
    assert [one.name for one in matches.expand(configured)] == ["y", "z"]
    assert "only 2 of the 3" in matches.targets.problem


def test_a_change_leaves_the_other_targets_the_same_objects(root):
    make(root, "a", "b")
    matches, configured = each.Matches(), patterns("*")
    first, _ = matches.expand(configured)
    (root / "b").rename(root / "c")
    assert [one.name for one in matches.expand(configured)] == ["a", "c"]
    assert matches.expand(configured)[0] is matches.expand(patterns("*"))[0] is first
    assert matches.expand(patterns("*", save="30%"))[0].settings.save_share == 0.3


@pytest.mark.parametrize(("pattern", "wanted"), [("a/*", "a/b"), ("a/**", "a"), ("**/c*", "a/b/c")])
def test_only_folders_match(root, pattern, wanted):
    make(root, "a/b/c", "a/.hidden/c")
    (root / "a/cgroup.procs").touch()
    assert [one.match for one in each.Matches().expand(patterns(pattern))] == [wanted]


def test_a_pattern_of_any_depth_copes_with_cgroups_nested_past_pythons_limit(root):
    deep = root / "a"
    for _ in range(1100):
        deep.mkdir(parents=True)
        deep /= "b"
    deep.with_name("end").mkdir()
    try:
        assert cgroups.matching("a/**/e?d") == [deep.with_name("end")]
    finally:
        # rmtree would take a descriptor for each level.
        for folder in (deep.with_name("end"), *deep.parents[:1100]):
            folder.rmdir()


def test_each_needs_a_cgroup():
    with pytest.raises(ValueError, match="each goes with cgroup"):
        TargetSection(unit="web", each=True)


def test_names_are_those_that_people_know(root):
    assert names.of_cgroup(root / r"getty@a\x2db.service") == "getty@a-b"
    scope = root / f"cri-containerd-{ID}.scope"
    assert names.of_cgroup(scope) == ID[:12]
    names.PODMAN.write_text(json.dumps([{"id": ID, "names": ["shop"]}]))
    assert names.of_cgroup(scope) == "shop"
    make(names.DOCKER, ID)
    (names.DOCKER / ID / "config.v2.json").write_text('{"Name": "/cache"}')
    assert names.of_cgroup(root / "docker" / ID) == "cache"
    names.POD_LOGS.mkdir()
    (names.POD_LOGS / f"db-0_prod_redis-{ID}.log").symlink_to("gone")
    assert names.of_cgroup(scope) == "prod.db-0.redis"


@pytest.mark.parametrize("text", ["../../etc", "a\nb\x1b[2J", "x" * 300, "...", ""])
def test_any_text_gives_a_valid_name_that_is_not_taken(text):
    first = names.unique(text)
    second = names.unique(text, {first})
    config = Config(targets=dict.fromkeys((first, second), TargetSection(pid=1)))
    assert len(config.targets) == 2
