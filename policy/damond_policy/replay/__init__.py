"""What-if accounting: what each policy would have saved and refaulted on the same ticks."""
