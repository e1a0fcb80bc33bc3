"""The configuration: its schema, and the reading of TOML files and their drop-ins."""
