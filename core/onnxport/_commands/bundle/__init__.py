"""Several graphs that work together, as one folder."""
