"""What a model learned, and how well. Importing this package loads no extra."""
