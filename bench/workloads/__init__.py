"""Seeded, scripted load for real programs."""
