"""The reference experiment: a published study of access prediction, and damond on its data."""

from bench.reference.study import reference_model

__all__ = ["reference_model"]
