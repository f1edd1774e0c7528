"""Turns a flat graph with marked regions into one whose branches and loops have bodies."""
