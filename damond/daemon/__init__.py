"""The loop, a target, controls, saved state and status."""
