"""Where things are unless the configuration says otherwise. The systemd unit agrees."""

from pathlib import Path

CONFIG = Path("/etc/damond/damond.toml")
AUDIT_LOG = Path("/var/log/damond/audit.jsonl")
STATE_DIR = Path("/var/lib/damond")
SOCKET = Path("/run/damond/damond.sock")
