"""Plain data and protocols, which every other layer shares."""
