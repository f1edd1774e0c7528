"""What workers run. These files import nothing of onnxport's."""
