from onnxport.plugin import Pass

REWRITES = Pass("rewrite for OpenVINO", lambda model: None, order=150, required=True)
