"""What to move, given a prediction and a budget."""
