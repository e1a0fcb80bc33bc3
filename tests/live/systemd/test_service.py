import json
import os
import re
import signal
import time
from pathlib import Path

import pytest

from testkit.rig import START_S, counter, until
from tests.live.systemd.host import (
    AUDIT_LOG,
    DAMOND,
    DROP_INS,
    MIB,
    TARGET,
    api,
    cgroup_bytes,
    events,
    run,
    target,
    unit_property,
)

pytestmark = pytest.mark.usefixtures("service")


def main_pid():
    pid = int(unit_property("MainPID"))
    assert pid > 1
    return pid


def test_another_users_memory_goes_to_zswap_and_status_reports_it(holder):
    holder.wait_until_paged_out()
    status = until(lambda: (now := target())["far_bytes"] > holder.size_bytes / 2 and now)
    assert 0 < status["pool_bytes"] < status["saved_bytes"]
    assert cgroup_bytes("holder", "memory.zswap.current") > 0
    assert api("/v1/status")["problems"] == []
    assert re.search(r"holder: active\n.*\n  saved +[\d.]+ MiB", run(DAMOND, "status"))


def test_shared_memory_leaves_and_the_kernel_is_asked_for_what_a_fork_shares():
    until(lambda: any(one["moved_bytes"] for one in events("outcome") if one["move"] == "reclaim"))
    stat = Path("/sys/fs/cgroup/system.slice/holder.service/memory.stat")
    until(lambda: counter(stat, "shmem") < MIB)
    assert target()["skipped_bytes"].get("shared", 0) < MIB


def test_why_and_the_api_explain_a_page_out_alike(holder):
    holder.wait_until_paged_out()
    decision = json.loads(
        run(DAMOND, "why", "holder", "--action", "pageout", "-n1", "--since", "10min", "--json")
    )
    (row,) = api("/v1/model/contributions", body={"rows": [decision["features"]]})["rows"]
    assert row["contributions"] == pytest.approx(decision["contributions"], abs=0.0051)
    assert api("/v1/model/dependence?feature=since_last")["feature"] == "since_last"
    assert any(outcome["moved_bytes"] for outcome in events("outcome"))


def test_the_daemon_is_small_unswappable_and_leaves_no_core():
    assert api("/v1/status")["cost"]["rss_bytes"] < 100 * MIB
    assert cgroup_bytes("damond", "memory.swap.max") == 0
    assert re.search(r"core file size +0 +0", Path(f"/proc/{main_pid()}/limits").read_text())


def test_the_daemon_takes_only_the_c_and_openmp_runtimes_from_the_host():
    mapped = re.findall(r" r-xp .* (/.*)", Path(f"/proc/{main_pid()}/maps").read_text())
    assert "/usr/lib/damond/bin/python3.15" in mapped
    hosts = {Path(path).name for path in mapped if not path.startswith("/usr/lib/damond/")}
    runtimes = r"ld-linux|lib(c|m|dl|rt|util|pthread|gcc_s|gomp|stdc\+\+)\.so"
    assert [name for name in hosts if not re.match(runtimes, name)] == []


def test_other_users_can_read_the_metrics_but_not_the_log_or_the_socket():
    nobody = ("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups")
    assert "permission denied" in run(*nobody, DAMOND, "pause", status=1)
    assert "denied" in run(*nobody, "cat", AUDIT_LOG, status=1)
    metrics = run(*nobody, "curl", "-qs", "--noproxy", "*", "http://127.0.0.1:9477/metrics")
    assert 'damond_saved_bytes{target="holder"}' in metrics


def test_restore_brings_memory_back_and_it_stays_until_resume(holder):
    holder.wait_until_paged_out()
    assert "holder: paused" in run(DAMOND, "restore")
    ticks = api("/v1/status")["ticks_total"]
    until(lambda: api("/v1/status")["ticks_total"] > ticks + 5)
    assert holder.swapped_bytes() < MIB
    api("/v1/resume", "-X", "POST")
    holder.wait_until_paged_out()


def test_a_good_reload_takes_effect_in_the_same_process(config):
    pid = main_pid()
    config.write_text(config.read_text().replace("90%", "95%"))
    run("systemctl", "reload", "damond")
    until(lambda: target()["save_share"] == 0.95)
    assert main_pid() == pid
    assert events("config")[-1]["targets"][0]["settings"]["save_share"] == 0.95


def test_a_bad_reload_fails_aloud_and_keeps_the_old_configuration():
    pid, typo = main_pid(), DROP_INS / "typo.toml"
    typo.write_text('[targets.holder]\nhorizn = "5s"')
    try:
        run("systemctl", "reload", "damond", status=1)
        until(lambda: "The nearest is horizon" in run("journalctl", "-u", "damond"))
        os.kill(pid, signal.SIGHUP)
        assert "typo.toml" in until(lambda: api("/v1/status")["problems"])[0]
        assert (main_pid(), target()["state"]) == (pid, "active")
    finally:
        typo.unlink()
    os.kill(pid, signal.SIGHUP)
    until(lambda: not api("/v1/status")["problems"])


def use_tier(name, holder, config):
    holder.check()
    config.write_text(f'{TARGET}tiers = ["{name}"]')
    run("systemctl", "kill", "--kill-whom=main", "--signal=HUP", "damond")
    until(lambda: (one := target()["tiers"][0])["name"] == name and one["far_bytes"] > 16 * MIB)


def test_under_the_unit_it_can_demote(holder, config):
    use_tier("numa", holder, config)
    api("/v1/restore", "-X", "POST")
    until(lambda: target()["state"] == "paused")
    api("/v1/resume", "-X", "POST")


def test_after_the_watchdog_the_next_finds_damon_free_the_pause_and_a_drop_in(holder, config):
    """A restart is slow, so this one serves for both."""
    use_tier("disk", holder, config)
    assert api("/v1/status")["disk_written_bytes"] > 16 * MIB
    assert "bursts.conf" in api("/v1/status")["problems"][0]
    drop_in = Path("/etc/systemd/system/damond.service.d/bursts.conf")
    run("install", "-D", "/usr/share/doc/damond/examples/bursts.conf", drop_in)
    run("systemctl", "daemon-reload")

    api("/v1/pause", "-X", "POST")
    os.kill(pid := main_pid(), signal.SIGSTOP)
    until(lambda: time.sleep(3) or unit_property("MainPID") != str(pid))
    until(lambda: time.sleep(2) or (api("/v1/status") or {"pid": pid})["pid"] != pid, START_S)
    journal = run("journalctl", "-u", "damond")
    assert "Watchdog timeout" in journal
    assert "Removed a leftover kdamond" in journal
    assert target()["state"] == "paused"

    # What the last daemon left on disk is counted before this one watches for bursts.
    holder.check()
    api("/v1/resume", "-X", "POST")
    until(lambda: target()["paged_out_bytes_total"] > 16 * MIB, START_S)
    assert holder.check() == "intact"
    until(lambda: target()["burst_bytes_total"])
    assert api("/v1/status")["problems"] == []
    drop_in.unlink()
    config.write_text(TARGET)
    run("systemctl", "kill", "--kill-whom=main", "--signal=HUP", "damond")


def test_the_targets_data_is_intact_and_its_stalls_are_measured(holder):
    holder.wait_until_paged_out()
    before_s = target()["stall_s_total"]
    assert holder.check() == "intact"
    until(lambda: target()["stall_s_total"] > before_s)
