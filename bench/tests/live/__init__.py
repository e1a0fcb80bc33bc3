"""Those that need the guest."""
