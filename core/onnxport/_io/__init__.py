"""Reads files, and publishes them whole or not at all."""
