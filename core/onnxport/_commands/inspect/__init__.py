"""Looks at graphs without running them."""
