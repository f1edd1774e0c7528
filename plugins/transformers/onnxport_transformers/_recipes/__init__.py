"""One recipe for each kind of task, and none for an architecture."""
