from types import SimpleNamespace

from damond.kernel import cpu


def test_a_host_is_short_after_minutes_with_no_idle_core_and_niced_work_counts_as_idle(monkeypatch):
    host = SimpleNamespace(now_s=0, nice=0, idle=0)
    monkeypatch.setattr(cpu, "time", SimpleNamespace(monotonic=lambda: host.now_s))
    stat = b"cpu  7 %d 7 %d 0 7 7 0 0 0\ncpu0 1 1 1 1 1 1 1 0 0 0\n"
    monkeypatch.setattr(cpu.files, "read", lambda _: stat % (host.nice, host.idle))
    spare = cpu.SpareCpu()

    def changes(seconds, nice=0, idle=0):
        found = 0
        for _ in range(seconds):
            host.now_s, host.nice, host.idle = host.now_s + 1, host.nice + nice, host.idle + idle
            found += spare.look()
        return found

    assert changes(600, idle=6400) == changes(600, nice=100) == changes(100) == 0
    assert (changes(100), spare.short) == (1, True)
    assert changes(600, idle=15) == 0
    assert (changes(15, idle=100), spare.short) == (1, False)
