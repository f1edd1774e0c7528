"""Changes what a model takes: inputs that are fixed or prepared in the file, and a start at an inner layer."""
