"""Exports many models, each in a process that may crash or hang without harm to the rest."""
