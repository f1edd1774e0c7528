"""Runtimes, and what each can run."""
