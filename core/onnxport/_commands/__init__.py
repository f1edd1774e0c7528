"""Each command, as a short composition of stages."""
