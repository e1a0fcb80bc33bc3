import time

from msgspec.structs import replace


def test_only_a_stuck_loop_is_unhealthy(loop, curl):
    status = loop.status()
    loop.status = lambda: replace(status, unix_time_s=time.time(), problems=["the log is full"])
    assert curl("/healthz")[:2] == (200, {"healthy": True})
    loop.status = lambda: replace(status, unix_time_s=time.time() - 100)
    code, body, _ = curl("/healthz")
    assert (code, body["error"][:11]) == (503, "no tick for")
