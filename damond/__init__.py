"""damond: everything that touches the operating system or a person."""
