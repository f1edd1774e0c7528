"""Runs the `python` and `sh` blocks of each page, in order, in a scratch folder."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r'^```(python|sh|toml(?= title))(?: title="([^"]+)")?\n(.*?)^```$', re.MULTILINE | re.DOTALL)
PAGES = [page for page in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]) if BLOCK.search(page.read_text())]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path):
    blocks = BLOCK.findall(page.read_text())
    for extra in ("torch", "jax", "thinc"):
        if any(re.search(rf"\b{extra}\b", code) for _, _, code in blocks) and not importlib.util.find_spec(extra):
            pytest.skip(f"the page needs {extra}")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    # One Python process for the page, so that a block sees what earlier ones defined. A titled block is a file.
    steps = ["import pathlib, subprocess"]
    for language, file, code in blocks:
        if file:
            steps.append(f"pathlib.Path({file!r}).write_text({code!r})")
        else:
            steps.append(code if language == "python" else f"subprocess.run(['bash', '-ec', {code!r}], check=True)")
    (tmp_path / "page.py").write_text("\n".join(steps))
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run([sys.executable, "page.py"], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
