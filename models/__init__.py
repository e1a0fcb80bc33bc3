"""The default model and its manifest."""
