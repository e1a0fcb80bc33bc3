"""Where idle pages go. A new tier is a module here, listed in `names`, `terms` and `host`."""
