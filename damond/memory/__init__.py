"""Memory objects, where their pages are, and the mover."""
