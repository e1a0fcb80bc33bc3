"""The survey's arithmetic and words. What the kernel does is tested in the guest."""

import glob
from fnmatch import fnmatchcase
from pathlib import PurePath
from types import SimpleNamespace

import pytest

from damond.config.load import load_config
from damond.config.schema import Config
from damond.kernel import cgroups
from damond.kernel.memory import Memory
from damond.kernel.shmem import FileId
from damond.kernel.smaps import Mapping
from damond.report import terminal
from damond.survey import report, run, services
from damond.survey.drop_in import drop_in
from damond.survey.idle import Reading, _overlapping
from damond.survey.result import Result, Service

MIB = 1 << 20
HOSTILE = 'a "b"[red]*\x1b[2J\x7f\\é²'


def seen(share, private, used, *, watched=True, span=(0, 100)):
    sizes = 100 * MIB, share * MIB, private * MIB, 0, 0, used * MIB
    return Mapping(*span, b"rw-p", 0, FileId(0, 0, False), b"", *sizes), watched


@pytest.mark.parametrize(
    ("mappings", "idle", "most"),
    [
        ([seen(100, 100, 30)], 70, 70),
        ([seen(100, 100, 0, watched=False)], 0, 0),
        ([seen(50, 0, 0, watched=False)] * 2, 0, 0),
        ([seen(50, 0, 0), seen(50, 0, 30, watched=False)], 70, 70),
        ([seen(25, 0, 20)] * 4, 20, 80),
        ([seen(25, 0, 40)] * 4, 0, 60),
        ([seen(80, 70, 30), *[seen(10, 0, 30)] * 2], 40, 70),
    ],
)
def test_idle_memory_is_the_least_that_the_counts_allow(mappings, idle, most):
    (reading := Reading()).add("forked", mappings)
    assert reading.kinds == {"forked": 100 * MIB}
    assert (reading.idle_bytes, reading.most_idle_bytes) == (idle * MIB, most * MIB)


@pytest.mark.parametrize(("unseen", "idle"), [(0, 96), (30, 66), (500, 6)])
def test_unmapped_shared_memory_is_idle_unless_ended_children_may_have_read_it(unseen, idle):
    (reading := Reading()).add("shared", [seen(10, 10, 4)], 100 * MIB, unseen * MIB)
    assert reading.kinds == {"shared": 100 * MIB}
    assert (reading.idle_bytes, reading.most_idle_bytes) == (idle * MIB, 96 * MIB)


def test_what_forks_share_is_left_out_where_the_kernel_would_not_move_it(tmp_path):
    (reading := Reading()).add("forked", [seen(80, 70, 30), *[seen(10, 0, 5)] * 2])
    reading.add("shared", [seen(10, 10, 4)], 100 * MIB, 30 * MIB)
    tier = SimpleNamespace(reclaim_hold_reason=lambda *_, **__: "too old")
    ladder = SimpleNamespace(node=None, swap=tier)
    (remark,) = run._leave_out_what_would_stay(tmp_path / "web", reading, ladder)
    assert ("20.0 MiB more" in remark, remark.endswith("too old.")) == (True, True)
    assert (reading.idle_bytes, reading.most_idle_bytes) == (106 * MIB, 136 * MIB)


def test_a_mapping_that_a_fork_has_cut_in_two_stays_one_piece():
    spans = (0, 4), (4, 9), (0, 9), (9, 12)
    assert [*map(len, _overlapping([seen(1, 0, 0, span=span) for span in spans]))] == [3, 1]


def test_the_wait_ends_by_itself_and_rereads_only_what_reclaim_disturbs(tmp_path, monkeypatch):
    monkeypatch.setattr(run, "_REREAD_EVERY_S", 0)
    read = set()
    meters = {
        tmp_path / str(flag): SimpleNamespace(disturbed=flag, read=lambda *_, f=flag: read.add(f))
        for flag in (False, True)
    }
    assert run._watch(meters, 0.5, SimpleNamespace(stop=None), terminal.progress()) >= 0.5
    assert read == {True}


def test_units_and_containers_are_found_with_or_without_systemd(tmp_path):
    wanted = [
        "docker/abc",
        "kubepods.slice/pod1.slice/cri-containerd-1.scope",
        "lxc.payload.web",
        "system.slice/db.service",
        "user.slice/user@0.service/app.slice/mine.service",
    ]
    for name in [*wanted, "lxc.payload.web/inner", "system.slice/db.service/worker"]:
        (tmp_path / name).mkdir(parents=True)
        (tmp_path / name / "cgroup.procs").write_text("7\n" * (not name.endswith(".service")))
    (tmp_path / "empty").mkdir()
    assert [str(each.relative_to(tmp_path)) for each in services.find(tmp_path)] == wanted


def test_cgroups_nested_to_any_depth_hide_no_service(tmp_path):
    (tmp_path / "db.service").mkdir()
    deepest = tmp_path
    for _ in range(1100):
        (deepest := deepest / "a").mkdir()
    assert services.find(tmp_path) == [tmp_path / "db.service"]


def test_a_limit_on_swap_above_a_service_counts(tmp_path, monkeypatch):
    monkeypatch.setattr(cgroups, "ROOT", tmp_path)
    (cgroup := tmp_path / "pod/container").mkdir(parents=True)
    (cgroup / "memory.swap.high").write_text(str(10 * MIB))
    assert services.swap_room([cgroup], Memory())[0] == 9 * MIB
    (cgroup.parent / "memory.swap.max").write_text("0")
    room_bytes, why = services.swap_room([cgroup], Memory())
    assert (room_bytes, why) == (0, f"{cgroup.parent} may not use swap: its memory.swap.max is 0")


def service(cgroup, **more):
    sizes = dict.fromkeys(("idle_bytes", "saving_bytes", "low_bytes", "high_bytes"), 100 * MIB)
    kinds = {"kinds": {"private": 150 * MIB}, "skipped_bytes": {"locked": 50 * MIB}}
    name = PurePath(cgroup).name.removesuffix(".service")
    return Service(name=name, cgroup=cgroup, memory_bytes=200 * MIB, **sizes, **kinds, **more)


def test_the_drop_in_joins_a_configuration_and_selects_each_service_whatever_its_name(tmp_path):
    (file := tmp_path / "damond.toml").write_text(
        '[targets.db]\nprocess = "x"\n[targets.old]\nunit = "known"'
    )
    groups = [
        "system.slice/db.service",
        "system.slice/system-a.slice/a@b\\x2d1.2.service",
        "user.slice/user@0.service/app.slice/db.service",
        f"docker/{HOSTILE}",
        f"system.slice/{HOSTILE}.service",
        "x" * 200,
    ]
    left_out = ["system.slice/known.service", "not-utf-8-\udcff"]
    text = drop_in([*map(service, left_out + groups)], load_config(file))
    assert text.replace("\n", "").isprintable()
    (tmp_path / "damond.toml.d").mkdir()
    (tmp_path / "damond.toml.d/survey.toml").write_text(text)
    targets = load_config(file).enabled_targets()[2:]
    assert [target.kind for target in targets] == ["unit"] * 2 + ["cgroup"] * 4
    for target, cgroup in zip(targets, groups, strict=True):
        assert fnmatchcase(PurePath(cgroup).name if target.kind == "unit" else cgroup, target.match)
    assert targets[3].match == glob.escape(groups[3])


@pytest.mark.parametrize("own_mib", [0, 80, 200])
def test_the_report_keeps_names_as_text_and_counts_damonds_own_size(capsys, own_mib):
    found = [service(HOSTILE, worth_it=True, doubts=["children"]), service("pod", no_swap="why")]
    found += [service(f"small-{n}") for n in range(198)]
    sizes = {"saving_bytes": 100 * MIB, "damond_bytes": own_mib * MIB}
    text = drop_in(found[:1], Config()) if own_mib < 100 else None
    rest = {"net_bytes": (100 - own_mib) * MIB, "drop_in": text, "remarks": [], "services": found}
    report.show(Result(duration_s=120, interrupted=False, **sizes, **rest))
    out = capsys.readouterr().out
    words = " ".join(out.split())
    assert "\x1b" not in out
    assert "[red]" in out
    assert (text or "") in out
    assert {0: "paid for", 80: "net gain of 20.0", 200: "net loss of 100.0"}[own_mib] in words
    for part in ("200 services for 2 min", "185 more", "proves little", "can be freed: pod."):
        assert part in words
