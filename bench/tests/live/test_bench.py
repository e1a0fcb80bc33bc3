"""The benchmark's programs really hold, serve and check their data."""

import pytest

from bench.live import meters
from bench.workloads import assets
from bench.workloads.catalogue import WORKLOADS
from bench.workloads.instance import Instance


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
