"""From a torch model to the core's graph."""
