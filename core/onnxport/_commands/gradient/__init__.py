"""Reverse-mode differentiation of a translated model. An ordinary export imports none of it."""
