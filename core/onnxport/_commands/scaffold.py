"""Writes a new plugin package from a template."""

from __future__ import annotations

import importlib.resources
import re
from collections.abc import Collection
from pathlib import Path
from string import Template

from onnxport._io.files import staging, writing
from onnxport._model.errors import InputError


def write_package(name: str, kind: str, folder: Path | None, taken: Collection[str]) -> Path:
    name = re.sub(r"^onnxport[-_]", "", name.lower()).replace("-", "_")
    if not re.fullmatch(r"[a-z][a-z0-9]*(_[a-z0-9]+)*", name):
        raise InputError(f"'{name}' cannot name a package; use letters, digits and hyphens, starting with a letter")
    if name in taken:
        raise InputError(f"a plugin or command called '{name}' is already installed; choose another name")
    folder = folder or Path(f"onnxport-{name.replace('_', '-')}")
    if folder.exists():
        raise InputError(f"'{folder}' already exists; remove it, or give another --folder")
    templates = importlib.resources.files("onnxport._commands") / "templates"
    files = {
        "pyproject.toml": templates / "pyproject.toml.in",
        f"onnxport_{name}/__init__.py": templates / kind / "plugin.py.in",
        f"tests/test_{name}.py": templates / kind / "test.py.in",
    }
    with staging(folder) as staged, writing(folder):
        for path, template in files.items():
            (staged / path).parent.mkdir(parents=True, exist_ok=True)
            (staged / path).write_text(Template(template.read_text("utf-8")).substitute(name=name), "utf-8")
        staged.rename(folder)
    return folder
