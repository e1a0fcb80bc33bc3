"""What the fork server of forked.py imports, in the order in which `damond run` does."""

from importlib import import_module

import_module("damond.cli.main")
for _name in ("daemon.loop", "daemon.record", "targets.configured", "api.client", "status_text"):
    import_module(f"damond.{_name}")
