"""The hooks, and what finds and calls plugins."""
