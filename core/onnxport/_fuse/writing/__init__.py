"""Writes a recognised attention layer in the ops that the target runs fastest."""
