"""Ships object detectors to an imaginary camera. It adds a probe, a wrapper, a judge, a lossy pass and a target.

Install this folder, or give this file to `--plugin`. Its probes go to an input named `image`, and its judge looks at an
output named `boxes`, so other models are verified as usual. Heavy imports wait, so that the command line starts fast.
"""

from onnxport import UnsupportedError, hookimpl
from onnxport.plugin import Finding, Pass, Probe, Target

ONNXPORT_API = 2

LEAST_OVERLAP = 0.9
# The newest opset that each firmware reads.
FIRMWARES = {"1": 14, "2": 17}


# A probe, and a wrapper that sees the probes of all plugins.


@hookimpl
def onnxport_probes(example):
    """Random pixels hold no object, so a detector's interesting paths may never run on them."""
    if "image" not in example or example["image"].ndim < 2:
        return
    image = example["image"].copy()
    height, width = image.shape[-2:]
    image[...] = 0
    image[..., : height // 2, : width // 2] = 1
    yield Probe("a bright corner", {"image": image})


@hookimpl(wrapper=True, specname="onnxport_probes")
def onnxport_mirror_probes():
    by_plugin = yield
    mirrored = [
        Probe(f"{probe.label}, mirrored", {**probe.inputs, "image": probe.inputs["image"][..., ::-1]})
        for probes in by_plugin
        for probe in probes
        if "image" in probe.inputs
    ]
    return [mirrored, *by_plugin]


# A judge.


@hookimpl
def onnxport_judge(expected, actual):
    """Boxes are rows of left, top, right and bottom. Their order means nothing, and neither does a pixel or two."""
    wanted, got = expected.get("boxes"), actual.get("boxes")
    if wanted is None or wanted.ndim != 2 or wanted.shape[1] != 4:
        return
    if got.shape != wanted.shape:
        yield Finding("boxes", "differs", f"the boxes have the shape {got.shape}, expected {wanted.shape}")
    elif missed := count_missed(wanted, got):
        yield Finding("boxes", "differs", f"{missed} of {len(wanted)} boxes have no counterpart", wanted.size)
    else:
        yield Finding("boxes", "agrees", values=wanted.size, weak=None if len(wanted) else "has no boxes")


def count_missed(wanted, got):
    """Each wanted box takes the free box that overlaps it most."""
    free, missed = got.tolist(), 0
    for box in wanted.tolist():
        best = max(free, key=lambda other: overlap(box, other))
        if overlap(box, best) >= LEAST_OVERLAP:
            free.remove(best)
        else:
            missed += 1
    return missed


def overlap(first, second):
    """Intersection over union. A box without area overlaps only its equal."""

    def area(left, top, right, bottom):
        return max(right - left, 0) * max(bottom - top, 0)

    shared = area(*map(max, first[:2], second[:2]), *map(min, first[2:], second[2:]))
    union = area(*first) + area(*second) - shared
    return shared / union if union > 0 else float(first == second)


# A lossy pass.


@hookimpl
def onnxport_passes():
    return [Pass("int8-weights", store_weights_in_int8, lossy=True)]


def store_weights_in_int8(model, context):
    import numpy as np
    import onnx_ir as ir

    from onnxport import passes

    count = 0
    for node in passes.standard_nodes(model.graph):
        weight = passes.optional(node, 1) if node.op_type in ("Conv", "Gemm", "MatMul") else None
        if weight is None or weight.const_value is None or weight.dtype != ir.DataType.FLOAT:
            continue
        array = weight.const_value.numpy()
        step = np.array(np.abs(array).max() / 127 or 1, np.float32)
        stored = [
            passes.new_constant(model, f"{weight.name}/int8", np.rint(array / step).astype(np.int8)),
            passes.new_constant(model, f"{weight.name}/step", step),
        ]
        restore = passes.node_like(node, "DequantizeLinear", stored, dtype=weight.dtype, shape=weight.shape)
        node.prepend(restore)
        passes.set_input(node, 1, restore.outputs[0])
        count += 1
    context.notes.append(f"{count} weights are stored in int8, for the target '{context.target.name}'")


# A target.


@hookimpl
def onnxport_targets(version):
    if opset := FIRMWARES.get(version or max(FIRMWARES)):
        rewrite = Pass("spell out HardSwish", spell_out_hard_swish, required=True)
        yield Target("camera", Simulator(), opset=opset, ir_version=8, passes=[rewrite])


def spell_out_hard_swish(model):
    from onnxport import passes

    for node in passes.standard_nodes(model.graph):
        if node.op_type == "HardSwish":
            passes.replace_node(model, node, lambda op, x: x * op.HardSigmoid(x, alpha=1 / 6, beta=0.5))


class Simulator:
    """The camera computes as ONNX Runtime does, but has no HardSwish."""

    name, description = "camera", "the camera's simulator"

    def load(self, path):
        import onnx_ir as ir
        import onnxruntime

        if any(node.op_type == "HardSwish" for node in ir.load(path).graph.all_nodes()):
            raise UnsupportedError("HardSwish")
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        return lambda inputs: session.run(None, dict(inputs))
