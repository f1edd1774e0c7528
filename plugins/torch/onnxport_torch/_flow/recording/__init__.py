"""Records both sides of a branch, and the body of a loop, in one run of torch.export."""
