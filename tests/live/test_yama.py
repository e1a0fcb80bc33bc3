"""It comes last: Yama's strictest setting holds until the next boot."""

from pathlib import Path

from testkit.rig import Rig, damond


def test_nothing_is_paged_out_that_could_not_be_brought_back(tmp_path):
    with Rig(tmp_path, forked=True) as rig:
        daemon, puppet = rig.daemon().start(), rig.puppet(data=4)
        Path("/proc/sys/kernel/yama/ptrace_scope").write_text("3")
        daemon.follow(puppet)
        daemon.pass_ticks(5)
        assert "could not bring any back" in daemon.target().why
        assert (daemon.target().state, puppet.far("data")) == ("held", 0)
        assert "FAIL  kernel.yama.ptrace_scope is 3" in damond("doctor").stdout
