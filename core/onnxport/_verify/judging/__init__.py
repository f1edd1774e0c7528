"""Decides for each value whether it agrees, differs, or cannot be judged."""
