"""Python's own branches and loops as If and Loop, for models that torch.export cannot capture whole.

`python` interprets the model's source while torch.export traces it. Where a condition or a length is dynamic,
`recording` traces each side, or the loop's body, between markers, and joins the variables. `graphs` then moves
what lies between the markers into bodies.
"""
