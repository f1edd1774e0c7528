"""Translators of torch's ops, a module per family."""
