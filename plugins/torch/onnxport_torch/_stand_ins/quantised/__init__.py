"""Models of torch.ao.quantization. Their arithmetic follows that of torch's kernels, so both round alike."""
