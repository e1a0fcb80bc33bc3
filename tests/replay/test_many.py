import json

import pytest
from distributed import LocalCluster

from damond.replay import cluster
from damond_policy.errors import DamondError, InputError


@pytest.fixture
def traces(periodic, short, tmp_path):
    (tmp_path / "bad").write_text("not a trace\n")
    return [short, tmp_path / "bad", periodic, tmp_path / "absent"]


def local_cluster(workers):
    return LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        processes=False,
        protocol="tcp",
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
    )


def test_bad_traces_lose_no_other_on_cores_or_on_a_cluster(damond, traces):
    here = damond("replay", *traces, "--json", status=2)
    summary = json.loads(here.stdout)
    assert [each["trace"] for each in summary["traces"]] == list(map(str, traces[::2]))
    assert [each["trace"] for each in summary["failures"]] == list(map(str, traces[1::2]))
    assert summary["snapshots"] == 440
    assert summary["verdicts"] == {"cannot_judge": 1, "helps": 1}
    assert f"{traces[3]}: No such file" in here.stderr
    with local_cluster(2) as dask:
        options = "--scheduler", dask.scheduler_address
        assert json.loads(damond("replay", *traces, *options, "--json", status=2).stdout) == summary
        words = " ".join(damond("replay", *traces, *options, status=2).stdout.split())
    assert "damond would help on 1 of 2 traces" in words


def test_a_cluster_without_workers_is_reported_and_not_waited_for(damond, short, monkeypatch):
    monkeypatch.setattr(cluster, "_WAIT_S", 1)
    with local_cluster(0) as dask, pytest.raises(DamondError, match="has no workers"):
        damond("replay", short, "--scheduler", dask.scheduler_address)


@pytest.mark.parametrize("address", ["", "127.0.0.1", "foo://127.0.0.1:1", "127.0.0.1:port"])
def test_a_malformed_address_is_refused_at_once(damond, short, address):
    with pytest.raises(InputError, match="write it like"):
        damond("replay", short, "--scheduler", address)
