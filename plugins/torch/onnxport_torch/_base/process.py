"""What all threads share: torch's tracer, flags and random generator, and the models themselves."""

from __future__ import annotations

import threading

LOCK = threading.RLock()
"""Held while a model is captured or run."""
