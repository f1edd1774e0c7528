"""Stand-ins for what torch.export cannot capture. They act only while a model is traced, never in the reference."""
