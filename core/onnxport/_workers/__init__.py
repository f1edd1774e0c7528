"""Libraries that are fetched into the user's cache, and the processes that they run in."""
