"""Writes a model's weights as whole numbers. What it needs to know of the model's values is measured elsewhere."""
