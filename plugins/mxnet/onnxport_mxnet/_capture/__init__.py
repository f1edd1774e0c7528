"""From a model and its options to the graph that the core translates."""
