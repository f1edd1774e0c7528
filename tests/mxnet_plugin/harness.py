"""Differential tests of translators: each case runs in real MXNet and, exported, in ONNX Runtime.

    from tests.mxnet_plugin.harness import Case, check, check_draws, each, node, tensor, weight

    CASES = [
        Case("relu", [(2, 3)]),                                       # a shape: float32, standard normal
        Case("log", [tensor((2, 3), "float64", low=0.1, high=4)]),    # uniform in [low, high)
        Case("take", [(5, 3), tensor((4,), "float32", low=0, high=5, whole=True)], {"axis": 0}),
        Case("sign", [np.array([-1, 0, np.nan], "float32")]),         # an array, as it is
        Case("FullyConnected", [(2, 3), weight((4, 3)), weight((4,))], {"num_hidden": 4}),
        Case("SliceChannel", [(2, 6)], {"num_outputs": 3}, outputs=3, dynamic=(0,)),
        Case("_npi_add", [(2, 3), ()], version="2.0"),
        Case("_random_normal", [], {"shape": (50, 40)}, random=True),
        Case(node("relu", node("dot", "x", "w")), {"x": (2, 3), "w": weight((3, 4))}),   # a graph
    ]

    @each(CASES)
    def test_case(case):
        check(case)

    def test_drawn_cases():
        check_draws(lambda draw: Case("sum", [(2, 3)], {"axis": draw(st.integers(-3, 3))}))

    def test_refusal():
        assert_refused(Case("Custom", [(2,)], {"op_type": "mine"}), "--plugin")

`Case` lists its options. `run_mxnet(case)` and `run_onnx(case)` give the outputs of one side, and `export(case)` the
`Program`. `node`, `var` and `variables` build graphs and subgraphs. The registry's test reads the `CASES` of every
module in `ops/`.

Each case is exported twice, static and dynamic. In the dynamic file, every axis of size 2 or more of each data input
is a named dimension, and axes of equal size share a name, so give unrelated axes different sizes. That file is run at
the case's sizes, with every dimension grown that MXNet lets grow, and with a first axis of 1. The export may fix a
dimension only if MXNet does. Inputs given as arrays change size only on axes that `dynamic` names, by repetition.

ONNXPORT_TEST_OPSET overrides the opset of every case; below 13, a refusal then skips the test.
"""

import functools
import os
import tempfile
from dataclasses import KW_ONLY, dataclass, field, replace
from pathlib import Path

import hypothesis
import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import pytest
from hypothesis import strategies

import onnxport
from onnxport import NotVerifiedError, RejectedInputError, UnsupportedError
from onnxport.plugin import Dynamic, InputSpec
from tests.mxnet_plugin.comparison import SAMPLE_SIZE, assert_same_distribution, assert_same_layout, assert_same_values
from tests.mxnet_plugin.symbols import (
    attribute_text,
    node,
    ops_in,
    registered_ops,
    run_in_mxnet,
    symbol_document,
    symbol_json,
    var,
    variables,
)

__all__ = [
    "Case",
    "assert_refused",
    "check",
    "check_draws",
    "each",
    "export",
    "node",
    "run_mxnet",
    "run_onnx",
    "tensor",
    "var",
    "variables",
    "weight",
]

_SWEPT_OPSET = int(os.environ.get("ONNXPORT_TEST_OPSET") or 0)


@dataclass(frozen=True, eq=False)
class Tensor:
    shape: tuple
    dtype: np.dtype
    low: float | None = None
    high: float | None = None
    whole: bool = False
    given: np.ndarray | None = None
    is_weight: bool = False

    def make(self, shape, random):
        if self.given is not None:
            repeats = [(0, new - old) for old, new in zip(self.shape, shape, strict=True)]
            return self.given if shape == self.shape else np.pad(self.given, repeats, "wrap")
        if self.dtype.kind == "b":
            values = random.integers(0, 2, shape)
        elif self.whole or self.dtype.kind in "iu":
            low = self.low if self.low is not None else 0 if self.dtype.kind == "u" else -9
            values = random.integers(low, 10 if self.high is None else self.high, shape)
        elif self.low is None and self.high is None:
            values = random.standard_normal(shape)
        else:
            low = self.high - 4 if self.low is None else self.low
            values = random.uniform(low, low + 4 if self.high is None else self.high, shape)
        return np.asarray(values).astype(self.dtype)


def tensor(source, dtype="float32", low=None, high=None, *, whole=False):
    """A data input, from a shape or an array. Floats are standard normal, and integers from -9 (or 0) to 9, unless
    `low` or `high` (exclusive) is given. `whole` makes floats whole numbers, as MXNet's indices often are."""
    if isinstance(source, Tensor):
        return source
    if isinstance(source, np.ndarray | np.generic):
        return Tensor(source.shape, source.dtype, given=np.asarray(source))
    return Tensor(tuple(source), np.dtype(dtype), low, high, whole)


def weight(*arguments, **options):
    """Like `tensor`, but stored with the model."""
    return replace(tensor(*arguments, **options), is_weight=True)


@dataclass(frozen=True, eq=False, repr=False)
class Case:
    op: object
    """An op's name, or a graph: one symbol, a list of them, or a symbol file's JSON as a dict."""
    inputs: object = ()
    """A list for an op; for a graph, a dict by variable name. A variable left out (a label) is zeros in MXNet."""
    attributes: dict = field(default_factory=dict)
    _: KW_ONLY
    outputs: int = 1
    """How many of the op's outputs to compare."""
    version: str | None = None
    """"1.9" or "2.0". The default is 1.9 if it has all the ops."""
    numpy: bool | None = None
    """Numpy's shape semantics (0-d and empty arrays). The default is on for 2.0 and for `_np*` ops."""
    tolerance: float | None = None
    """Relative to each expected value plus a typical magnitude. The default depends on the dtype; 0 is exact."""
    dynamic: object = True
    """Which axes may vary: True, False, axes such as `(0, 2)` of every data input, or a list of axes per input."""
    opset: int | None = None
    native: bool = False
    """Run MXNet's own kernels, where those of oneDNN are wrong."""
    random: bool = False
    """Compare distributions instead of values."""
    separate_axes: int = 0
    """For a random op: how many leading axes of the output index distributions of their own."""
    seed: int = 0
    id: str | None = None

    @functools.cached_property
    def tensors(self):
        given = self.inputs if isinstance(self.inputs, dict) else {f"x{i}": item for i, item in enumerate(self.inputs)}
        return {name: tensor(source) for name, source in given.items()}

    @functools.cached_property
    def document(self):
        if not isinstance(self.op, str):
            return self.op if isinstance(self.op, dict) else symbol_document(self.op)
        symbol = node(self.op, *self.tensors)
        symbol.node.attributes.update(self.attributes)
        return symbol_document([symbol[index] for index in range(self.outputs)])

    @property
    def ops(self):
        return ops_in(self.document)

    @property
    def mxnet(self):
        return self.version or ("1.9" if self.ops <= registered_ops("1.9").keys() else "2.0")

    @functools.cached_property
    def text(self):
        by_default = self.mxnet == "2.0" or any(op.startswith("_np") for op in self.ops)
        return symbol_json(self.document, self.mxnet, by_default if self.numpy is None else self.numpy)

    @functools.cached_property
    def data_names(self):
        used = [entry["name"] for entry in self.document["nodes"] if entry["op"] == "null"]
        return [name for name in used if name in self.tensors and not self.tensors[name].is_weight]

    @functools.cached_property
    def dynamic_axes(self):
        axes = {}
        for position, (name, spec) in enumerate(self.tensors.items()):
            rank = len(spec.shape)
            if self.dynamic is False or name not in self.data_names:
                chosen = ()
            elif self.dynamic is True:
                chosen = [axis for axis, size in enumerate(spec.shape) if size > 1]
            elif all(isinstance(axis, int) for axis in self.dynamic):
                chosen = self.dynamic
            else:
                chosen = self.dynamic[position] if position < len(self.dynamic) else ()
            axes[name] = sorted(axis % rank for axis in chosen if -rank <= axis < rank)
        return axes

    def arrays(self, resized=None):
        """All inputs and weights. `resized` maps the size of a dynamic axis to another."""
        arrays = {}
        for position, (name, spec) in enumerate(self.tensors.items()):
            shape = tuple(
                (resized or {}).get(size, size) if axis in self.dynamic_axes[name] else size
                for axis, size in enumerate(spec.shape)
            )
            arrays[name] = spec.make(shape, np.random.default_rng([self.seed, position]))
        return arrays

    def __repr__(self):
        inputs = ", ".join(f"{spec.dtype}{list(spec.shape)}" for spec in self.tensors.values())
        attributes = "".join(f", {name}={attribute_text(value)}" for name, value in self.attributes.items())
        return f"{'+'.join(sorted(self.ops))}({inputs}{attributes})" + (f" in {self.version}" if self.version else "")


def each(cases):
    """Parametrises a test over `case`, with ids such as `relu-0` for `-k`."""
    ids = [f"{case.id or '+'.join(sorted(case.ops))}-{index}" for index, case in enumerate(cases)]
    return pytest.mark.parametrize("case", cases, ids=ids)


def run_mxnet(case, resized=None, seed=None):
    return run_in_mxnet(case.text, case.arrays(resized), case.mxnet, native=case.native, seed=seed)


def run_onnx(case):
    return _Exported(case, dynamic=False).run()


def export(case, *, dynamic=False, path=None, **options):
    """The case's `Program`, unverified. `options` go to `onnxport.export`."""
    inputs = []
    for name in case.data_names:
        spec, axes = case.tensors[name], case.dynamic_axes[name] if dynamic else ()
        dims = [Dynamic(f"n{size}", size, optional=True) if i in axes else size for i, size in enumerate(spec.shape)]
        inputs.append(InputSpec(name, tuple(dims), ir.DataType.from_numpy(spec.dtype)))
    weights = {name: array for name, array in case.arrays().items() if case.tensors[name].is_weight}
    if opset := _SWEPT_OPSET or case.opset:
        options.setdefault("opset", opset)
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "case-symbol.json")
        source.write_text(case.text)
        return onnxport.export(source, inputs, path, framework="mxnet", params=weights, verify=False, **options)


class _Exported:
    def __init__(self, case, dynamic):
        self.case = case
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "case.onnx")
            try:
                export(case, dynamic=dynamic, path=path)
            except UnsupportedError as error:
                if 0 < _SWEPT_OPSET < 13:
                    pytest.skip(str(error))
                raise
            self.model = onnx.load(path)
        onnx.checker.check_model(self.model, full_check=True)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 4
        self.session = onnxruntime.InferenceSession(self.model.SerializeToString(), options, ["CPUExecutionProvider"])
        self.declared = {value.name: value.shape for value in self.session.get_inputs()}

    def run(self, resized=None):
        arrays = self.case.arrays(resized)
        for name, shape in self.declared.items():
            assert _fits(arrays[name].shape, shape), (
                f"the export fixed '{name}' at {shape}, but MXNet also accepts {arrays[name].shape}; "
                "if ONNX cannot do better, list the axes that may vary in the case's `dynamic`"
            )
        outputs = self.session.run(None, {name: arrays[name] for name in self.declared})
        for output, value in zip(outputs, self.model.graph.output, strict=True):
            stated = [dim.dim_value if dim.HasField("dim_value") else None for dim in value.type.tensor_type.shape.dim]
            assert _fits(output.shape, stated), f"'{value.name}' is declared {stated} but is {output.shape}"
        return outputs


def _fits(shape, declared):
    return len(shape) == len(declared) and all(
        size == dim for size, dim in zip(shape, declared, strict=True) if isinstance(dim, int)
    )


def _other_sizes(case):
    """Yields changes of the dynamic sizes that MXNet accepts."""

    def accepted(resized):
        try:
            run_mxnet(case, resized)
        except (RejectedInputError, NotVerifiedError):
            return False
        return True

    sizes = {name: [case.tensors[name].shape[axis] for axis in axes] for name, axes in case.dynamic_axes.items()}
    given = {size for name in sizes if case.tensors[name].given is not None for size in sizes[name]}
    free = {size for own in sizes.values() for size in own} - {0} - (given if case.dynamic is True else set())
    grown = {}
    for size in sorted(free):
        grown = next(filter(accepted, (grown | {size: new} for new in (size + 3, size * 2))), grown)
    if grown:
        yield grown
    # Indices and lengths that suit the case's sizes may be out of range for smaller ones.
    specs = [case.tensors[name] for name in case.data_names]
    has_indices = any(spec.whole or spec.dtype.kind in "iu" or spec.given is not None for spec in case.tensors.values())
    if not has_indices and 0 in case.dynamic_axes[case.data_names[0]] and accepted({specs[0].shape[0]: 1}):
        yield {specs[0].shape[0]: 1}


def _compare(case, exported, resized):
    expected, actual = run_mxnet(case, resized, 0 if case.random else None), exported.run(resized)
    assert len(actual) == len(expected), f"{len(actual)} outputs, but MXNet gives {len(expected)}"
    for index, pair in enumerate(zip(actual, expected, strict=True)):
        assert_same_layout(*pair, f"output {index}")
        if not case.random:
            assert_same_values(*pair, f"output {index}", case.tolerance)
    if case.random:
        per_run = max(1, min(np.prod(output.shape[case.separate_axes :], dtype=int) for output in expected))
        runs = range(-(-SAMPLE_SIZE // per_run))
        # Only MXNet's first run was seeded: both sides now continue their streams.
        samples = [(exported.run(resized), run_mxnet(case, resized)) for _ in runs]
        for index in range(len(expected)):
            sides = (np.stack([sample[side][index] for sample in samples], -1) for side in range(2))
            assert_same_distribution(*sides, f"output {index}", case.separate_axes)


def check(case):
    """Asserts that the static and the dynamic export compute what MXNet does."""
    run_mxnet(case)  # A row that MXNet refuses fails with MXNet's reason.
    onnxruntime.set_seed(0)
    for dynamic in (False, True) if any(case.dynamic_axes.values()) else (False,):
        exported = resized = None
        try:
            exported = _Exported(case, dynamic)
            for resized in (None, *(_other_sizes(case) if dynamic else ())):
                _compare(case, exported, resized)
        except Exception as error:
            sizes = f", with sizes changed {resized}" if resized else ""
            error.add_note(f"In the {'dynamic' if dynamic else 'static'} export of {case!r}{sizes}")
            if exported:
                error.add_note(onnx.printer.to_text(exported.model.graph)[:3000])
            raise


def check_draws(cases, examples=20):
    """Checks seeded draws from a strategy of cases, or from a function `draw -> Case`.

    Draws that MXNet itself refuses or crashes on are discarded; it is a failure if over three quarters are.
    """
    accepted, refusals = [], []

    @hypothesis.settings(
        max_examples=examples,
        database=None,
        deadline=None,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
        report_multiple_bugs=False,
    )
    @hypothesis.seed(0)
    @hypothesis.given(strategies.data())
    def run(data):
        case = data.draw(cases) if isinstance(cases, strategies.SearchStrategy) else cases(data.draw)
        try:
            run_mxnet(case)
        except (RejectedInputError, NotVerifiedError) as error:
            refusals.append(f"{case!r}: {error}")
        else:
            accepted.append(case)
            check(case)

    run()
    assert 3 * len(accepted) >= len(refusals), f"MXNet accepted only {len(accepted)} draws; it refused {refusals[-1]}"


def assert_refused(case, match, error=UnsupportedError, *, dynamic=False):
    """Asserts that exporting the case fails with a message that the regular expression `match` is found in."""
    with pytest.raises(error, match=match):
        export(case, dynamic=dynamic)
