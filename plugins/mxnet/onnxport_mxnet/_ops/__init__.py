"""Translators, a module per family. Every module here is collected."""
