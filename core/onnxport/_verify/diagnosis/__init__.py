"""Finds where a mismatch starts."""
