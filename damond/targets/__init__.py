"""Which targets exist, and which processes each means."""
