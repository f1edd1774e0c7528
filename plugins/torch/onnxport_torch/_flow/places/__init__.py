"""Places in the user's code: their source, and refusals that name them."""
