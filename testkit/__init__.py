"""The guest, the live rig and synthetic traces, for both tests and bench."""
