"""What the fork server of forked.py imports, in the order in which `damond run` does."""

from importlib import import_module

from damond import footprint

import_module("damond.cli.main")
footprint.load_only_taskstats()
for _name in ("daemon.loop", "daemon.record", "targets.configured", "api.client", "status_text"):
    import_module(f"damond.{_name}")
