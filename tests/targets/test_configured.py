import os
import signal
import subprocess
import sys

import pytest

from damond.config.schema import Config, TargetSection
from damond.daemon.state import PidBindings, StateFolder
from damond.targets import pid_bindings
from damond.targets.configured import ConfiguredTargets
from damond_policy.errors import InputError


@pytest.fixture
def config(tmp_path):
    path = tmp_path / "damond.toml"
    path.write_text('[defaults]\nsave = "50%"\n[targets.other]\nprocess = "other"\n')
    return path


@pytest.mark.parametrize(
    ("selector", "command", "message"),
    [
        ({"unit": ["a"]}, ("true",), "not both"),
        ({"unit": 1001 * ["a"]}, (), "at most 1,000"),
        ({"pid": [0]}, (), "--pid: .* greater than 0"),
        ({"pid": [1 << 22]}, (), "no such process"),
        ({"pid": [os.getpid()]}, (), "damond itself"),
        ({"cgroup": ["a", "../x"]}, (), "--cgroup: must name a cgroup below the root"),
        ({}, ("no-such-program",), "no such command"),
    ],
)
def test_a_bad_target_is_refused_with_its_cause(config, selector, command, message):
    with pytest.raises(InputError, match=message):
        ConfiguredTargets(config, selector, command).load()


def test_the_command_line_replaces_the_files_targets_and_overrides_its_defaults(config):
    _, (target,) = ConfiguredTargets(
        config, {"cgroup": ["/a/b*"]}, settings={"stall_share": 0.01}
    ).load()
    assert (target.name, target.match) == ("a-b", "a/b*")
    assert (target.settings.stall_share, target.settings.save_share) == (0.01, None)


def test_each_selector_is_a_target_with_a_name_of_its_own(config):
    long = 70 * "x"
    selectors = {"unit": ["db", "web", "db.service"], "process": ["db", long, long + "y"]}
    assert [(t.name, t.kind, t.match) for t in ConfiguredTargets(config, selectors).load()[1]] == [
        ("db", "unit", "db.service"),
        ("web", "unit", "web.service"),
        ("db-2", "process", "db"),
        (64 * "x", "process", long),
        (62 * "x" + "-2", "process", long + "y"),
    ]


@pytest.mark.parametrize(("others", "ends"), [({}, True), ({"unit": ["db"]}, False)])
def test_several_pids_end_the_run_with_the_last_unless_more_may_come(config, others, ends):
    pipe = subprocess.PIPE
    with subprocess.Popen(["cat"], stdin=pipe) as a, subprocess.Popen(["cat"], stdin=pipe) as b:
        provider = ConfiguredTargets(config, others | {"pid": [a.pid, b.pid, a.pid]})
        provider.load()
        a.communicate()
        found = provider.roots(provider.load()[1], None)  # As at a reload.
        assert {name: root.pid for name, root in found.items()} == {
            f"pid-{each.pid}": each.pid for each in (a, b)
        }
        assert not provider.finished({})
    assert provider.finished({}) == ends


def test_a_setting_out_of_range_is_refused(config):
    with pytest.raises(InputError, match="1s is out of range for horizon"):
        ConfiguredTargets(config, {}, settings={"horizon_s": 1.0}).load()


def test_a_configured_pid_means_nobody_after_a_reboot(tmp_path):
    folder = StateFolder(tmp_path)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
        targets = [Config().resolve("one", TargetSection(pid=child.pid))]
        assert pid_bindings.bind(targets, folder)["one"].pid == child.pid
        start_time = folder.load("pids", PidBindings).processes[child.pid].split()[1]
        folder.save("pids", PidBindings(processes={child.pid: f"another-boot {start_time}"}))
        assert pid_bindings.bind(targets, folder) == {}


WRAPPER = """if True:
    import signal, sys
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # As nohup does.
    from damond.targets.configured import ConfiguredTargets, TargetSection, Config
    from damond.daemon.signals import Signals
    Signals(hangup_reloads=True)
    provider = ConfiguredTargets(None, {}, [sys.executable, "-Suc", sys.argv[1]])
    provider.roots([Config().resolve("one", TargetSection(pid=1))], None)
    sys.stdin.readline()
    sys.exit(provider.exit_status(signal.SIGTERM))
"""
STUBBORN = """if True:
    import signal, sys
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    print(signal.getsignal(signal.SIGHUP).name)
    for _ in range(2):
        print(bool(signal.sigtimedwait([signal.SIGTERM], 20)))
    sys.exit(7)
"""


def test_a_command_stays_under_nohup_and_gets_every_sigterm():
    command, pipe = [sys.executable, "-c", WRAPPER, STUBBORN], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as wrapper:
        assert wrapper.stdout.readline() == "SIG_IGN\n"
        wrapper.stdin.close()
        assert wrapper.stdout.readline() == "True\n"
        wrapper.send_signal(signal.SIGTERM)
        assert wrapper.stdout.readline() == "True\n"
    assert wrapper.returncode == 7
