"""What a run returns, and the questions that can be put to it later."""
