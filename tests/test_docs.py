"""Runs the `python` and `sh` blocks of each page, in order, in a scratch folder.

An `output` block shows what the block before it prints, but for its numbers. With REWRITE_DOCS=1, it is written anew.
"""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r'^```(python|sh|output|toml(?= title))(?: title="([^"]+)")?\n(.*?)^```$', re.MULTILINE | re.DOTALL)
NUMBERS = re.compile(r"\d[\d.,]*(e[-+]\d+|\+\w+)?( \d[\d.,]*)*")
END_OF_BLOCK = "\n--- end of block ---\n"


def marks_of(page):
    """A page that says `<!-- pretrained -->` downloads a model, and one that says `<!-- slow -->` takes long."""
    return [getattr(pytest.mark, name) for name in re.findall(r"<!-- (pretrained|slow) -->", page.read_text())]


PAGES = [
    pytest.param(page, id=page.name, marks=marks_of(page))
    for page in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
    if BLOCK.search(page.read_text())
]


def step_of(language, file, code):
    if file:
        return f"pathlib.Path({file!r}).write_text({code!r})"
    if language == "sh":
        return f"subprocess.run(['bash', '-ec', {code!r}], check=True, stderr=subprocess.STDOUT)"
    return code if language == "python" else ""


def without_numbers(text):
    return [" ".join(NUMBERS.sub("0", line).split()) for line in text.splitlines()]


@pytest.mark.parametrize("page", PAGES)
def test_examples_run(page, tmp_path):
    text = page.read_text()
    blocks = list(BLOCK.finditer(text))
    for extra in ("torch", "jax", "thinc", "sklearn"):
        if any(re.search(rf"\b{extra}\b", block[3]) for block in blocks) and not importlib.util.find_spec(extra):
            pytest.skip(f"the page needs {extra}")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    # One Python process for the page, so that a block sees what earlier ones defined. A titled block is a file.
    steps = [f"{step_of(*block.groups())}\nprint({END_OF_BLOCK!r}, end='')" for block in blocks]
    (tmp_path / "page.py").write_text("\n".join(["import pathlib, subprocess", *steps]))
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    command = [sys.executable, "-u", "page.py"]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr

    printed_before = ["", *done.stdout.replace(f"{tmp_path}{os.sep}", "").split(END_OF_BLOCK)]
    shown = [(block, printed) for block, printed in zip(blocks, printed_before, strict=False) if block[1] == "output"]
    if os.environ.get("REWRITE_DOCS"):
        for block, printed in reversed(shown):
            text = text[: block.start(3)] + printed + text[block.end(3) :]
        page.write_text(text)
        return
    for block, printed in shown:
        assert set(without_numbers(block[3])) <= set(without_numbers(printed)), printed
