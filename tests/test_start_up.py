import subprocess
import sys
from pathlib import Path

import pytest

DIGITS = Path(__file__).parent.parent / "examples" / "digits"
EXPORT = ["mxnet", "export", DIGITS, "-i", "data:batch,1,8,8", "-o", "m.onnx", "--no-verify"]
DROP_IN = (
    f"from onnxport_mxnet import export_model as run; prefix = {str(DIGITS / 'digits')!r};"
    "run(prefix + '-symbol.json', prefix + '-0020.params', [(1, 1, 8, 8)], 'float32', 'm.onnx')"
)
HEAVY = {
    "sympy",
    "torch",
    "onnxruntime",
    "onnxscript",
    "thinc",
    "onnxport._commands.gradient",
    "onnxport._commands.importing",
    "onnxport_mxnet._importing",
}


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [
        (["-m", "onnxport", "--help"], {*HEAVY, "filelock", "numpy", "onnx", "mxnet", "rich"}),
        (["-m", "onnxport", *EXPORT], HEAVY),
        (["-c", DROP_IN], HEAVY - {"sympy"}),
    ],
    ids=["help", "command", "function"],
)
def test_only_what_is_needed_gets_imported(arguments, unwanted, tmp_path):
    done = subprocess.run([sys.executable, "-v", *arguments], cwd=tmp_path, capture_output=True, text=True, check=True)
    imported = {line.split("'")[1] for line in done.stderr.splitlines() if line.startswith("import '")}
    assert "pluggy" in imported and not imported & unwanted


def test_onnx_ir_still_gets_sympy_when_it_needs_it():
    code = (
        "from onnxport._model import lazy; lazy.import_onnx_ir_without_sympy();"
        "import sys; assert 'sympy' not in sys.modules;"
        "import onnx_ir as ir; print((ir.SymbolicDim('2*a') // 2).simplify());"
        "import sympy; print(ir.SymbolicDim(sympy.Symbol('b') + 1), sympy.__name__, type(sympy).__name__)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split("\n") == [
        "a",
        "b + 1 sympy module",
        "",
    ]


WATCHING = """
import sys, threading

class Watcher:
    kinds = set()

    def find_spec(self, *_):
        self.kinds.add(type(sys.modules.get("sympy", sys)).__name__)

sys.meta_path.insert(0, Watcher())
{}
import onnx_ir
print(*Watcher.kinds)
"""


@pytest.mark.parametrize(
    "code",
    [
        "import onnxport; onnxport.export",
        "threading.Thread(target=threading.Event().wait, daemon=True).start();"
        "from onnxport._model import lazy; lazy.import_onnx_ir_without_sympy()",
    ],
    ids=["function", "beside a thread"],
)
def test_nobody_else_meets_the_stand_in_for_sympy(code):
    assert subprocess.check_output([sys.executable, "-c", WATCHING.format(code)], text=True) == "module\n"
