"""Finds the files that a SOURCE stands for."""
