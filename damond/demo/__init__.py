"""The recording that `damond demo` replays."""
