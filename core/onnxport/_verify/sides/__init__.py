"""The two sides of a comparison, and what can be asked of each."""
