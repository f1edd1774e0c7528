"""Chooses the inputs to try, and records what the original makes of them."""
