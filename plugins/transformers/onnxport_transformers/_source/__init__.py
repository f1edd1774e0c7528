"""Finds a model, tells its task, and loads it without running any code of its own."""
