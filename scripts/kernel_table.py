#!/usr/bin/env python
"""Writes the table of ONNX Runtime's releases and kernels, core/onnxport/_targets/kernels.json.

Give it one interpreter for each release from 1.16 on (1.15 cannot list its kernels), each with the CPU build.
Run it when a new release is out:

    scripts/kernel_table.py envs/1.*/bin/python
"""

import json
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import onnx
from onnx import TensorProto, helper

TABLE = Path(__file__).parents[1] / "core/onnxport/_targets/kernels.json"
OPEN_ENDED = 2**31 - 1
# The call is private, and ends the process in other builds than the CPU's. That is why its answers are shipped.
ASK = """
import json, pathlib, sys
import onnxruntime
from onnxruntime.capi._pybind_state import get_all_opkernel_def

def loads(path):
    try:
        return bool(onnxruntime.InferenceSession(str(path), providers=["CPUExecutionProvider"]))
    except Exception:
        return False

kernels = [k for k in get_all_opkernel_def() if not k.domain and k.provider == "CPUExecutionProvider"]
print(json.dumps({
    "version": onnxruntime.__version__,
    "loads": [path.stem for path in pathlib.Path(sys.argv[1]).iterdir() if loads(path)],
    "kernels": [[k.op_name, *k.version_range, k.type_constraints] for k in kernels],
}))
"""


def write_samples(folder: Path) -> None:
    """One file for each opset and IR version. Those that a release loads show its limits."""
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [1]) for name in "xy")
    graph = helper.make_graph([helper.make_node("Relu", ["x"], ["y"])], "sample", [x], [y])
    versions = {f"opset-{each}": (each, 8) for each in range(17, onnx.defs.onnx_opset_version() + 1)}
    versions |= {f"ir-{each}": (17, each) for each in range(8, onnx.IR_VERSION + 1)}
    for name, (opset, ir_version) in versions.items():
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=ir_version)
        onnx.save(model, folder / f"{name}.onnx")


def newest(kind: str, loaded: list[str]) -> int:
    return max(int(name.partition("-")[2]) for name in loaded if name.startswith(kind))


def spelled(constraints: dict[str, list[str]]) -> str:
    """Such as `T=float,int64 T1=bool`."""
    tensors = {
        name: sorted(each[7:-1] for each in types if each.startswith("tensor(")) for name, types in constraints.items()
    }
    return " ".join(f"{name}={','.join(types)}" for name, types in sorted(tensors.items()))


def main(pythons: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_samples(Path(folder))
        answers = [json.loads(subprocess.check_output([python, "-E", "-c", ASK, folder])) for python in pythons]
    forms = defaultdict(set)
    for schema in onnx.defs.get_all_schemas_with_history():
        forms[schema.name].add(schema.since_version)
    by_minor = {int(answer["version"].split(".")[1]): answer for answer in answers}
    limits, seen = {}, defaultdict(lambda: defaultdict(set))
    for minor, answer in sorted(by_minor.items()):
        limits[minor] = [newest("opset", answer["loads"]), newest("ir", answer["loads"])]
        for op_type, first, last, constraints in answer["kernels"]:
            for since in forms[op_type]:
                is_current = not any(since < other <= 11 for other in forms[op_type])
                if is_current and (first == since or first < since <= last < OPEN_ENDED):
                    seen[f"{op_type}-{since}"][spelled(constraints)].add(minor)
    rows = {
        form: [[min(minors), max(minors), kernel] for kernel, minors in sorted(kernels.items())]
        for form, kernels in sorted(seen.items())
    }
    lines = ",\n".join(f"{json.dumps(form)}: {json.dumps(kernels)}" for form, kernels in rows.items())
    TABLE.write_text(f'{{"releases": {json.dumps(limits)},\n"kernels": {{\n{lines}\n}}}}\n')


if __name__ == "__main__":
    main(sys.argv[1:])
