"""The running daemon: it follows targets, watches their memory and moves it."""
