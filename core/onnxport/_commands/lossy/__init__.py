"""The lossy half of an export: calibrate, narrow, search for the layers to keep precise, and price the result."""
