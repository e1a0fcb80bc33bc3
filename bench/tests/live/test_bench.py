"""The benchmark's programs really hold, serve and check their data."""

import pytest

from bench.live import meters, tasks
from bench.workloads import assets
from bench.workloads.catalogue import WORKLOADS, Program
from bench.workloads.instance import Instance
from bench.workloads.script import Script


@pytest.mark.parametrize("name", ["redis-cron", "sqlite-reports"])
def test_paged_out_copy_counts_its_swapins_and_answers_like_an_untouched_one(name):
    assets.write_text()
    workload = WORKLOADS[name]
    script = workload.script(1, 130, scale=0.1)
    copies = [Instance(f"{name}.{number}", workload.program, script) for number in range(2)]
    try:
        (copies[1].cgroup / "memory.reclaim").write_text("6M swappiness=200")
        for copy in copies:
            copy.play(-130, 130)
        assert copies[0].answers_crc == copies[1].answers_crc
        assert copies[0].checksum() == copies[1].checksum()
        assert meters.swapins(copies[0]) == 0
        assert meters.swapins(copies[1]) > 100
    finally:
        for copy in copies:
            copy.stop()


def test_a_child_that_has_exited_still_counts():
    tasks.listen()
    shell = Instance("forks", Program(("sh",)), Script("forks", 0, 1, 0))
    try:
        shell.ask("data=$(seq 200000); echo loaded")
        (shell.cgroup / "memory.reclaim").write_text("1M swappiness=200")
        shell.ask("echo awake")
        before = tasks.waits(shell.cgroup)
        shell.ask("(echo ${#data}); :")
        after = tasks.waits(shell.cgroup)
        assert after.swapins - before.swapins > 20
        assert after.major_faults > before.major_faults
    finally:
        shell.stop()
