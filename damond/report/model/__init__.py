"""The reports of `damond train` and `damond explain`."""
