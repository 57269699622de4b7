"""What a fitted stack is used for."""
