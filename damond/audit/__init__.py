"""The audit log: a JSON object a line, for every decision and what surrounded it."""

VERSION = 1
