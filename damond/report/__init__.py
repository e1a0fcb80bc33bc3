"""What people read: terminal summaries and self-contained HTML pages."""
