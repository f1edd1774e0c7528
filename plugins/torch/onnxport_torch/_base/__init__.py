"""What every other part builds on: calls, tensors, options and torch's private names."""
