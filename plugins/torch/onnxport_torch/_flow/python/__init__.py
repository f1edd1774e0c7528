"""Runs the model's own source statement by statement, so that a branch or a loop can be recorded whole."""
