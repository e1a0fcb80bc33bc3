"""Pods as targets. Only `damond run --kubernetes` loads this, and with it the extra."""
