from pathlib import Path

import pytest


@pytest.mark.smoke
@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("/sys/module/zswap/parameters/enabled", "Y"),
        ("/sys/kernel/mm/transparent_hugepage/enabled", "[always]"),
        ("/sys/block/vda/queue/rotational", "0"),
        ("/proc/swaps", "/dev/vda"),
        ("/proc/sys/kernel/task_delayacct", "1"),
        ("/sys/fs/cgroup/cgroup.subtree_control", "memory"),
        ("/sys/kernel/tracing/available_events", "damon:damon_aggregated"),
    ],
)
def test_guest_is_set_up_like_a_host_that_runs_damond(path, expected):
    assert expected in Path(path).read_text().split()
