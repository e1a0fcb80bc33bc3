from pathlib import Path

import pytest

from damond.kernel import cgroups
from damond.kubernetes import cluster, watcher
from damond.targets import per_cgroup
from damond_policy.errors import InputError

ON = {"damond/enabled": "true"}


def test_each_running_container_of_a_pod_that_opted_in_is_a_target(node):
    pod = node.pod("db", ON | {"damond/horizon": "1min"}, containers=["a", "sidecar", "ended"])
    main, sidecar, ended = pod["status"]["containerStatuses"]
    ended["state"] = {"terminated": {}}
    pod["status"] |= {"containerStatuses": [main], "initContainerStatuses": [ended, sidecar]}
    node.put(pod)
    node.add("other", {"damond/save": "nonsense"})
    node.start('[targets.host]\nunit = "x"')
    targets = node.targets()
    assert targets.keys() == {"host", "shop.db.a", "shop.db.sidecar"}
    one = targets["shop.db.a"]
    assert dict(one.labels) == {"namespace": "shop", "pod": "db", "container": "a"}
    assert (one.kind, one.restores, one.settings.horizon_s) == ("cgroup", True, 60)
    (cgroup,) = cgroups.matching(one.match)
    assert main["containerID"].removeprefix("any://") in cgroup.name
    assert {query["fieldSelector"][0] for query in node.queries} == {"spec.nodeName=node-1"}


def test_targets_follow_annotations_restarts_and_deletions(node):
    node.start()
    node.add("db", ON)
    first = node.until(node.targets)["shop.db.app"]
    node.add("db", ON, run=2)
    node.until(lambda: node.targets()["shop.db.app"].match != first.match)
    node.add("db", {}, run=2)
    node.until(lambda: not node.targets())
    node.add("db", ON, run=2)
    node.until(node.targets)
    node.delete("db")
    node.until(lambda: not node.targets())


def test_a_change_that_means_nothing_leaves_the_same_object(node):
    node.add("db", ON)
    node.start()
    before = node.provider.current(*node.loaded)
    node.add("db", ON | {"note": "new"})
    node.add("last", {"damond/enabled": "yes"})
    node.until(lambda: node.events)
    assert node.provider.current(*node.loaded) is before


def test_pods_take_the_options_and_a_reloaded_configuration(node):
    node.add("db", ON)
    node.start("", {"horizon_s": 20}, {"model": Path("/model")})
    node.config_file.write_text('[defaults]\nwarmup = "1h"')
    node.loaded = node.provider.load()
    one = node.targets()["shop.db.app"]
    assert (one.settings.horizon_s, one.settings.warmup_s) == (20, 3600)
    assert one.model == node.loaded[0].defaults.model == Path("/model")


@pytest.mark.parametrize(
    "layout",
    [
        "kubepods/burstable/pod{uid}/{id}",
        "kubepods.slice/kubepods-pod{uid_}.slice/crio-{id}.scope",
        "kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-pod{uid_}.slice/docker-{id}.scope",
    ],
)
def test_a_container_is_found_under_each_cgroup_driver(node, layout):
    node.add("db", ON, layout=layout)
    node.start()
    assert node.targets().keys() == {"shop.db.app"}


def test_a_status_that_names_another_pods_container_gets_nothing(node):
    other, pod = node.pod("other", {}), node.pod("db", ON)
    node.put(pod | {"status": other["status"]})
    node.start()
    assert node.until(lambda: node.events)[0]["reason"] == "CgroupNotFound"
    assert not node.targets()


def test_long_names_stay_apart_whichever_pods_there_are(node):
    for name in ("a" * 70, "a" * 71):
        node.add(name, ON)
    node.start()
    first, second = node.targets()
    assert len(first) == len(second) == 64
    node.delete("a" * 70)
    node.until(lambda: list(node.targets()) == [second])


def test_containers_beyond_the_most_targets_are_left_out(node, monkeypatch):
    monkeypatch.setattr(per_cgroup, "MAX_TARGETS", 2)
    node.add("db", ON, containers="abc")
    node.start()
    assert len(node.targets()) == 2
    assert "only 2 of the 3" in node.provider.problem


def test_an_older_pod_that_opts_in_later_pushes_no_target_out(node, monkeypatch):
    monkeypatch.setattr(per_cgroup, "MAX_TARGETS", 1)
    node.add("old", {})
    node.add("db", ON)
    node.start()
    before = node.targets()["shop.db.app"]
    node.add("old", ON)
    node.until(lambda: node.targets() and node.provider.problem)
    assert node.targets().get("shop.db.app") is before


def test_containers_without_cgroups_cost_one_walk_together(node, monkeypatch):
    walks, below = [], cgroups.below
    monkeypatch.setattr(cgroups, "below", lambda *given: walks.append(1) or below(*given))
    for name in ("a", "b"):
        node.add(name, ON, containers="xy", layout="elsewhere/{id}")
    node.start()
    node.until(lambda: len(node.events) == 4)
    assert len(walks) == 1


def test_cgroups_nested_to_any_depth_hide_no_container(node):
    node.add("db", ON)
    deepest = cgroups.ROOT
    for _ in range(1100):
        (deepest := deepest / "a").mkdir()
    node.start()
    assert list(node.targets()) == ["shop.db.app"]


def test_a_status_of_a_container_that_the_spec_lacks_stops_no_pod(node):
    node.put(node.pod("odd", ON, swap="0") | {"spec": {}})
    node.add("db", ON)
    node.start()
    assert "shop.db.app" in node.targets()


@pytest.mark.parametrize("note", ["a\x85b", "x" * 1_400_000], ids=["next-line", "long"])
def test_no_text_in_a_pod_breaks_the_watch(node, capfd, note):
    node.start()
    node.add("other", {"note": note})
    node.add("db", ON)
    node.until(node.targets)
    assert "watched" not in capfd.readouterr().err


def test_a_bad_annotation_is_reported_once_and_on_its_own_pod(node):
    node.add("good", ON)
    node.start()
    for _ in range(3):
        node.add("bad", ON | {"damond/save": "most"})
    node.until(lambda: node.events)
    node.add("worse", ON | {"damond/model": "/etc"})
    node.until(lambda: len(node.events) > 1)
    assert [each["involvedObject"]["name"] for each in node.events] == ["bad", "worse"]
    event = node.events[0]
    assert (event["type"], event["reason"]) == ("Warning", "BadAnnotation")
    assert event["involvedObject"]["uid"] == node.pods["bad"]["metadata"]["uid"]
    assert "damond/save: 'most' is not a share" in event["message"]
    assert (list(node.targets()), node.provider.problem) == (["shop.good.app"], None)


def test_an_event_is_repeated_before_the_server_forgets_it(node, monkeypatch):
    monkeypatch.setattr(watcher, "REPEAT_S", 0.05)
    node.add("bad", {"damond/enabled": "yes"})
    node.start()
    node.until(lambda: len(node.events) > 1)


def test_a_refused_event_holds_up_no_other_and_is_tried_again(node):
    node.closed_namespaces.add("closed")
    node.add("first", {"damond/enabled": "yes"}, namespace="closed")
    node.add("second", {"damond/enabled": "yes"})
    node.start()
    assert "is being terminated" in node.until(lambda: node.provider.problem)
    assert len(node.events) == 1
    node.closed_namespaces.clear()
    node.until(lambda: len(node.events) == 2 and not node.provider.problem)


@pytest.mark.parametrize(
    ("pod", "why"),
    [
        ({"qos": "Guaranteed"}, "is Guaranteed"),
        ({"qos": "BestEffort"}, "is BestEffort"),
        ({"priority": 2_000_001_000}, "system-critical"),
        ({}, "requests no memory"),
        ({"resources": {"requests": {"memory": "1Gi"}, "limits": {"memory": "1Gi"}}}, "equals"),
        ({"resources": {"requests": {"memory": "1Gi"}}}, "LimitedSwap"),
    ],
)
def test_a_pod_that_may_not_swap_is_told_why(node, pod, why):
    node.add("db", ON, swap="0", **pod)
    node.start()
    (event,) = node.until(lambda: node.events)
    assert event["reason"] == "SwapNotAllowed"
    assert why in event["message"]


@pytest.mark.parametrize("refusal", [(503, {"message": "away"}), (200, "not a list")])
def test_targets_outlast_an_outage_and_catch_up_after_it(node, refusal):
    node.add("db", ON)
    node.start()
    before, node.refusal = node.provider.current(*node.loaded), refusal
    node.changes.put(None)
    assert "pods can't be watched" in node.until(lambda: node.provider.problem)
    node.delete("db")
    node.add("new", ON)
    assert node.provider.current(*node.loaded) is before
    node.refusal = None
    node.until(lambda: list(node.targets()) == ["shop.new.app"] and not node.provider.problem)


def test_a_refusal_at_the_start_is_shown_and_configured_targets_go_on(node):
    node.refusal = 403, {"code": 403, "message": "pods is forbidden"}
    node.start('[targets.host]\nunit = "x"')
    assert "pods is forbidden" in node.until(lambda: node.provider.problem)
    assert list(node.targets()) == ["host"]


def test_a_watch_that_has_expired_is_replaced_without_a_fuss(node, capfd):
    node.start()
    node.pods["db"] = node.pod("db", ON)
    node.changes.put({"type": "ERROR", "object": {"code": 410, "message": "too old"}})
    node.until(node.targets)
    assert "watched" not in capfd.readouterr().err


def test_a_watch_that_has_gone_silent_is_replaced(node, monkeypatch):
    monkeypatch.setattr(cluster, "WATCH_S", 0)
    monkeypatch.setattr(cluster, "TIMEOUT_S", 1)
    node.start()
    node.pods["db"] = node.pod("db", ON)
    node.until(node.targets)


def test_without_the_nodes_name_it_says_so(monkeypatch):
    monkeypatch.delenv("NODE_NAME", raising=False)
    with pytest.raises(InputError, match="NODE_NAME"):
        cluster.Cluster.from_environment()
