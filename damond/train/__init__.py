"""The files around training: traces in, a model folder out."""
