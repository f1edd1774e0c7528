"""The eager model as the reference. What the capture froze therefore shows as a mismatch."""
