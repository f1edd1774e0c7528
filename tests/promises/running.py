"""Runs onnxport and its plugins as a user does."""

import importlib.util
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[2]
DIGITS = ROOT / "examples" / "digits"
STORED = Path(__file__).parent / "stored"
RELEASE = STORED / "1964ea4"
EVERY_HOOK = RELEASE / "plugins" / "every_hook.py"


def load(path):
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def python(*arguments, installed=(), code=0):
    """The output of a new process. Each of `installed`, a module's file or a package's folder, is a plugin there."""
    with tempfile.TemporaryDirectory() as site:
        for path in installed:
            metadata = Path(site, f"{path.stem}-1.dist-info")
            metadata.mkdir()
            (metadata / "METADATA").write_text(f"Name: {path.stem}\nVersion: 1\n")
            (metadata / "entry_points.txt").write_text(f"[onnxport]\n{path.stem} = {path.stem}\n")
            Path(site, path.name).symlink_to(path)
        search_path = os.pathsep.join(filter(None, [site, os.environ.get("PYTHONPATH")]))
        command = [sys.executable, *map(str, arguments)]
        done = subprocess.run(command, env=os.environ | {"PYTHONPATH": search_path}, capture_output=True, text=True)
    assert done.returncode == code, done.stdout + done.stderr
    return done.stdout


def command_line(*arguments, **options):
    return python("-m", "onnxport", *arguments, **options)
