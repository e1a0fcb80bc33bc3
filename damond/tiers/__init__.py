"""Where idle pages go. A new tier is a module here, named in `terms` and `host`."""
