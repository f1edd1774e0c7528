"""Programs written for a released version keep working, and the files that it stored still open."""
