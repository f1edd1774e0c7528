import importlib.util

# Without these, no test of this folder can be imported.
collect_ignore_glob = [] if all(map(importlib.util.find_spec, ("torch", "transformers"))) else ["test_*.py"]
