"""The release of onnxport."""

VERSION = "0.1.0"
