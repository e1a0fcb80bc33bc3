"""The HTTP and JSON API on a Unix socket: its bodies, server and client."""
