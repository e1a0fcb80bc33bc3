"""Thin layers over Linux interfaces. They know nothing of targets or of the policy."""
