"""Files that the programs need, built on the host because the guest is slow."""

import random
import subprocess
from pathlib import Path

PROGRAMS = Path(__file__).resolve().parent / "programs"
BUILT = PROGRAMS.parents[2] / ".guest/workloads"
TEXT = BUILT / "events.txt"
TEXT_BYTES = 1 << 20


def is_stale(built: Path, *sources: Path) -> bool:
    return not built.exists() or any(built.stat().st_mtime < s.stat().st_mtime for s in sources)


def build() -> None:
    write_text()
    source, compiled = PROGRAMS / "Shop.java", BUILT / "Shop.class"
    if is_stale(compiled, source):
        subprocess.run(["javac", "-d", BUILT, source], check=True)


def write_text() -> None:
    BUILT.mkdir(parents=True, exist_ok=True)
    if is_stale(TEXT, Path(__file__)):
        TEXT.write_bytes(_events())


def _events() -> bytes:
    """JSON events that fill every record. zswap packs each page alone, so reuse gains nothing."""
    rng = random.Random(0)
    words = ["".join(rng.choices("etaoinshrdlucm", k=rng.randint(3, 9))) for _ in range(400)]
    weights = [1 / rank for rank in range(1, len(words) + 1)]
    text = bytearray()
    while len(text) < TEXT_BYTES:
        section, item, note = rng.choices(words, weights, k=3)
        text += (
            f'{{"time":{1_700_000_000 + len(text) // 50},"customer":{rng.randrange(100_000)},'
            f'"method":"{rng.choice(["GET", "GET", "POST"])}","path":"/api/v2/{section}/{item}",'
            f'"status":{rng.choice([200, 200, 200, 304, 404])},"bytes":{rng.randrange(9000)},'
            f'"note":"{note}"}} '
        ).encode()
    return bytes(text[:TEXT_BYTES])
