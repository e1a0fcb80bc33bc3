"""What a survey answers. `Result` is also the JSON that it prints."""

from dataclasses import dataclass, field

VERSION = 1

DOUBTS = {
    "reclaimed": "The kernel was reclaiming memory, which hides uses, so less may be idle",
    "children": "Child processes ran and ended, and what they read of their parent is unseen",
    "sharing": "Processes share memory, and which of it each used can't be told: more may be idle",
    "guest": "A virtual machine's accesses can't be seen this way. `damond record` sees them",
    "unreadable": "Some processes can't be read, and count as in use",
    "late": "These began during the survey, and count as in use",
}


@dataclass(kw_only=True)
class Service:
    name: str
    cgroup: str
    """Below the root, as the `cgroup` key takes it."""
    memory_bytes: int
    idle_bytes: int
    """Movable, and not used during the survey. Of a target: what is, or would be, paged out."""
    saving_bytes: int
    """The RAM that moving it would free. Of a target: what has been freed."""
    low_bytes: int
    high_bytes: int
    kinds: dict[str, int]
    """What `memory_bytes` consists of, with `skipped_bytes`."""
    skipped_bytes: dict[str, int]
    """What can't be moved or measured, by cause."""
    doubts: list[str] = field(default_factory=list)
    no_swap: str | None = None
    """Why none of it may leave."""
    target: str | None = None
    """Its name in the running daemon, whose figures these are then."""
    dry_run: bool = False
    worth_it: bool = False


@dataclass(kw_only=True)
class Result:
    format_version: int = VERSION
    duration_s: float
    interrupted: bool
    saving_bytes: int
    """Of the services that are worth it."""
    damond_bytes: int
    """What the daemon would take. 0 if it runs already."""
    net_bytes: int
    drop_in: str | None
    remarks: list[str]
    services: list[Service]
    """The largest saving first."""
