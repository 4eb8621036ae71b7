"""What a model would cost, and what it did cost."""
