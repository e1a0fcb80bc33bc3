"""Replay and prediction: traces through the engine, with nothing moved."""
