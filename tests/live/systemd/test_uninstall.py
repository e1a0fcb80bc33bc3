from pathlib import Path

from testkit.rig import until
from tests.live.systemd.host import DROP_INS, kdamond_count, run

PLACES = ("/etc", "/etc/systemd/system/*", "/lib/systemd/system", "/run", "/usr/*", "/var/*")


def test_purging_stops_the_daemon_and_leaves_nothing_behind(service, holder):
    run("systemctl", "enable", "damond")
    until(kdamond_count)
    for drop_in in DROP_INS.iterdir():
        drop_in.unlink()
    run("dpkg", "--purge", "damond")
    assert kdamond_count() == 0
    assert "damond.service: Deactivated successfully" in run(
        "journalctl", "-u", "damond", "-n", "9"
    )
    assert [path for place in PLACES for path in Path("/").glob(f"{place[1:]}/damond*")] == []
    assert holder.check() == "intact"
