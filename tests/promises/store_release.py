"""Stores what a release has and writes. It ran once, and what it stored is never changed.

Run it from this checkout's root, in an environment that has the release installed:

    python -m tests.promises.store_release CHECKOUT_OF_THE_RELEASE FOLDER
"""

import contextlib
import json
import re
import shutil
import sys
import tempfile
from pathlib import Path

import torch

import onnxport
from onnxport_thinc import ProgramWrapper
from tests.promises import surface
from tests.promises.running import EVERY_HOOK, command_line, load

BLOCK = re.compile(r'^```(?:python|toml)(?: title="([^"]+)")?\n(.*?)^```$', re.MULTILINE | re.DOTALL)
DIGITS = ["examples/digits", "--input", "data:batch,1,8,8"]
MANIFEST = """format = 1

[defaults]
opset = 18
inputs = ["data:batch,1,8,8"]

[[model]]
source = "examples/digits"
name = "digits/embedding"
outputs = ["fc1"]

[[model]]
source = "examples/digits"
name = "leaky"
plugins = ["leaky.py"]
"""


def store_surface(folder):
    parts = {name: describe() for name, describe in surface.PARTS.items()}
    # Only onnxport itself could give this last parameter, whose type is private.
    assert parts["onnxport"]["Program"]["parameters"].pop()[0] == "source"
    lines = (
        ",\n".join(f"  {json.dumps(name)}: {json.dumps(each)}" for name, each in sorted(part.items()))
        for part in parts.values()
    )
    body = ",\n".join(f" {json.dumps(name)}: {{\n{text}\n }}" for name, text in zip(parts, lines, strict=True))
    (folder / "surface.json").write_text(f"{{\n{body}\n}}\n")


def store_plugins(checkout, folder):
    for page in ("plugins", "import", "verification", "torch"):
        for title, code in BLOCK.findall((checkout / "docs" / f"{page}.md").read_text()):
            if title.startswith("test_") or re.search("translates|hookimpl", code):
                path = folder / "docs" / page / (title or "example.py")
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(code)
    for name, kind in [("my-ops", "op"), ("my-framework", "framework")]:
        command_line("plugins", "new", name, "--kind", kind, "--folder", folder / f"onnxport-{name}")
    shutil.copytree(
        checkout / "examples/jax_plugin", folder / "jax_plugin", ignore=shutil.ignore_patterns("__pycache__")
    )


def store_files(leaky):
    """Writes to `files` in the working folder."""

    def export(name, *flags, code=0):
        command_line("mxnet", "export", *DIGITS, "-o", f"files/{name}.onnx", *flags, code=code)

    shutil.copy(leaky, "leaky.py")
    export("digits", "--report", "files/verified.json")
    export("external", "--external-data")
    export("leaky", "--plugin", "leaky.py", "--report", "files/mismatch.html", code=1)
    export("leaky", "--plugin=leaky.py", "--report=files/mismatch.json", "--reproducer=files/reproducer", code=1)
    export("leaky", "--plugin", "leaky.py", "--no-verify")

    tiny = load(EVERY_HOOK)
    onnxport.export(tiny.CANCELLING, path="files/cancelling.onnx", plugins=[tiny])
    onnxport.record(tiny.CANCELLING, tiny.INPUTS, "files/cancelling.npz", plugins=[tiny])
    ProgramWrapper(onnxport.export(tiny.PLAIN, plugins=[tiny])).to_disk("files/thinc.bin")

    torch.manual_seed(0)
    for name, model, dtype in [
        ("bfloat16", torch.nn.Linear(4, 3).bfloat16(), torch.bfloat16),
        ("float16", torch.nn.Linear(4, 3).half(), torch.float16),
        ("random", lambda x: x + torch.rand_like(x), torch.float32),
    ]:
        example = (torch.randn(2, 4, dtype=dtype),)
        onnxport.export(model, example, f"files/{name}.onnx")
        onnxport.record(model, example, f"files/{name}.npz")

    Path("store.toml").write_text(MANIFEST)
    command_line("batch", "store.toml", "-o", "files/batch", code=1)
    shutil.copy("store.toml", "files")
    Path("files/batch/.onnxport/lock").unlink(missing_ok=True)
    for path in Path("files").rglob("*"):
        if path.suffix in (".json", ".xml", ".html"):
            path.write_text(path.read_text().replace(str(Path.cwd()), "/store"))


def main(checkout, folder):
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        shutil.copytree(checkout / "examples" / "digits", "examples/digits")
        store_surface(folder)
        store_plugins(checkout, folder / "plugins")
        Path("files").mkdir()
        store_files(folder / "plugins/docs/verification/leaky.py")
        shutil.copytree("files", folder / "files")


if __name__ == "__main__":
    main(*(Path(argument).absolute() for argument in sys.argv[1:]))
