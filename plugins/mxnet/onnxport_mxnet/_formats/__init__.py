"""Readers of the files that hold symbols and weights."""
