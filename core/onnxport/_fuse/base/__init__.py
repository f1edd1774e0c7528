"""What all fusions use: which ops the target has, and a way to build into a finished graph."""
