"""What a task is tried on: built-in text, images and sound, or the user's, and their way into the model."""
