"""Works out an input's shape and dtype from the symbol and the weights."""

from __future__ import annotations

import functools
import re
import shlex
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence

import onnx_ir as ir

from onnxport import InputError
from onnxport.plugin import Dynamic, InputSpec
from onnxport_mxnet._capture.source import Source
from onnxport_mxnet._capture.weights import shape_hint
from onnxport_mxnet._symbols.attributes import parse_attribute
from onnxport_mxnet._symbols.symbol import Entry, SymbolNode
from onnxport_mxnet._symbols.training import inference_inputs

_KEEPS_SHAPE = re.compile(
    r"Activation|BatchNorm(_v1)?|BlockGrad|Cast|Dropout|InstanceNorm|L2Normalization|LRN|LeakyReLU|SoftmaxActivation"
    r"|_contrib_SyncBatchNorm|_copy|amp_cast|clip|(_npx_)?(relu|sigmoid)|softmax|tanh|_\w+_scalar"
    r"|(elemwise|broadcast)_(add|sub|mul|div)|_npi_(add|subtract|multiply|true_divide)|add_n"
)
_TAKES_ANY_IMAGE = re.compile(r"(Convolution|Pooling)(_v1)?|Deconvolution|Concat|UpSampling|Crop|Pad|slice_axis")
_CHANGES_DTYPE = re.compile(
    r"Cast|amp_\w+|Embedding|take|one_hot|pick|_image_to_tensor|_contrib_\w*(Embedding|quantize).*"
)
_SPATIAL_AXES = {1: {"length": 256}, 2: {"height": 224, "width": 224}, 3: {"depth": 32, "height": 32, "width": 32}}


class Clues:
    def __init__(self, source: Source, heads: Sequence[Entry]) -> None:
        self._source, self._nodes, self._heads = source, source.symbol.nodes, heads

    @functools.cached_property
    def _order(self) -> list[int]:
        return self._source.symbol.walk(self._heads, inference_inputs)

    @functools.cached_property
    def _variables(self) -> dict[str, list[int]]:
        variables = defaultdict(list)
        for index in self._order:
            if self._nodes[index].is_variable:
                variables[self._nodes[index].name].append(index)
        return variables

    @functools.cached_property
    def _consumers(self) -> dict[int, list[int]]:
        consumers = defaultdict(list)
        for index in self._order:
            for entry in inference_inputs(self._nodes[index]):
                consumers[entry.node].append(index)
        return consumers

    def shape(self, name: str) -> tuple[int | Dynamic, ...] | None:
        """The input's shape, with a dynamic batch, or None if the files leave it open."""
        if recorded := self._recorded(name) or self._hinted(name):
            return recorded
        is_image = self._first_layer(name)[0] == "Convolution"
        return None if is_image and not self._takes_any_image(name) else self._from_first_layer(name)

    def spec(self, name: str) -> InputSpec:
        """For an input that has a `shape`. The report says where that is from."""
        dims, recorded = self.shape(name), self._source.records.shapes.get(name)
        assert dims is not None
        how = f"is from {recorded.origin}" if recorded else "was worked out from the model"
        self._source.notes.append(f"The shape of {name!r} {how}; to change it, add {self.flag(name, False)}.")
        return InputSpec(name, dims)

    def flag(self, name: str, placeholders: bool = True) -> str:
        """The `--input` flag, filled in as far as the files allow."""
        dims = self._recorded(name) or self._hinted(name) or self._from_first_layer(name)
        name = self._source.records.meanings.get(name, name)
        words = [
            str(dim) if isinstance(dim, int) else dim.name.upper() if placeholders and dim.name != "batch" else dim.name
            for dim in dims or ()
        ]
        return f"--input {shlex.quote(name + ':' + (','.join(words) or 'batch,SIZES'))}"

    def dtype(self, name: str) -> ir.DataType:
        """The recorded dtype, or else that of the first weights that the input meets."""
        for index in self._variables[name]:
            code = self._nodes[index].hints.get("__dtype__", "-1")
            if code != "-1":
                try:
                    recorded: ir.DataType = parse_attribute(code, ir.DataType)
                except InputError as error:
                    raise InputError(f"the __dtype__ of {name!r} in {self._source.symbol.origin}: {error}") from None
                return recorded
        for node in self._downstream(name, lambda node: not _CHANGES_DTYPE.fullmatch(node.op)):
            # BatchNorm keeps float32 statistics in a float16 network.
            if "BatchNorm" not in node.op and not _CHANGES_DTYPE.fullmatch(node.op):
                for weight in filter(None, map(self._weight, node.inputs)):
                    if weight.dtype.is_floating_point():
                        return weight.dtype
        return ir.DataType.FLOAT

    def _weight(self, entry: Entry) -> ir.TensorProtocol | None:
        node = self._nodes[entry.node]
        return self._source.weights.get(node.name) if node.is_variable else None

    def _downstream(self, name: str, passes: Callable[[SymbolNode], object]) -> Iterator[SymbolNode]:
        """The layers that the input reaches, nearest first, going on only through those that `passes` accepts."""
        pending, seen = deque(self._variables[name]), set()
        while pending:
            for index in self._consumers[pending.popleft()]:
                if index not in seen:
                    seen.add(index)
                    yield self._nodes[index]
                    if passes(self._nodes[index]):
                        pending.append(index)

    def _recorded(self, name: str) -> tuple[int | Dynamic, ...] | None:
        """The shape in a side file. Its first axis is the batch, unless that differs from the first input's."""
        shapes = self._source.records.shapes
        if name not in shapes:
            return None
        first, *rest = (max(size, 0) for size in shapes[name].sizes)
        is_batch = first in (0, next(iter(shapes.values())).sizes[0])
        others = [size or Dynamic(f"{name}_dim{axis}", optional=True) for axis, size in enumerate(rest, 1)]
        return self._batch(first) if is_batch else first, *others

    def _hinted(self, name: str) -> tuple[int | Dynamic, ...] | None:
        for variable in (self._nodes[index] for index in self._variables[name]):
            if hint := shape_hint(self._source.symbol, variable):
                batch_axis = max(variable.hints.get("__layout__", "").find("N"), 0)
                return tuple(
                    self._batch(size) if axis == batch_axis else size or Dynamic(f"{name}_dim{axis}", optional=True)
                    for axis, size in enumerate(hint)
                )
        return None

    @functools.cached_property
    def _may_fix_the_batch(self) -> bool:
        shapes = (
            text for index in self._order for key, text in self._nodes[index].attributes.items() if "shape" in key
        )
        return any(re.match(r"[(\[ ]*[1-9]", text) for text in shapes)

    def _batch(self, in_training: int | None = None) -> Dynamic:
        # Verifying at the training batch size is slow, and only needed where a layer may have that size built in.
        return Dynamic("batch", in_training if in_training and self._may_fix_the_batch else None, optional=True)

    def _first_layer(self, name: str) -> tuple[str, dict[str, str], Sequence[int]]:
        """The op, attributes and weight shape of the first dense or convolutional layer to see the input's shape."""
        for node in self._downstream(name, lambda node: _KEEPS_SHAPE.fullmatch(node.op) or node.op == "Flatten"):
            op = node.op.removesuffix("_v1")
            weight = self._weight(node.inputs[1]) if len(node.inputs) > 1 else None
            if op in ("FullyConnected", "Convolution") and weight is not None:
                return op, node.attributes, weight.shape.numpy()
            # SageMaker's linear models and factorization machines start so.
            is_transposed = any(text.lower() in ("true", "1") for text in node.attributes.values())
            if op == "dot" and weight is not None and not is_transposed:
                return "FullyConnected", {}, weight.shape.numpy()[::-1]
        return "", {}, ()

    def _from_first_layer(self, name: str) -> tuple[int | Dynamic, ...] | None:
        op, attributes, weight_shape = self._first_layer(name)
        if op == "FullyConnected" and len(weight_shape) == 2:
            return self._batch(), weight_shape[1]
        groups = attributes.get("num_group", "1")
        if op != "Convolution" or len(weight_shape) - 2 not in _SPATIAL_AXES or not re.fullmatch("[0-9]{1,9}", groups):
            return None
        spatial = [Dynamic(axis, size, optional=True) for axis, size in _SPATIAL_AXES[len(weight_shape) - 2].items()]
        if attributes.get("layout", "").endswith("C"):
            return self._batch(), *spatial, weight_shape[-1] * int(groups)
        return self._batch(), weight_shape[1] * int(groups), *spatial

    def _takes_any_image(self, name: str) -> bool:
        """Whether the network is convolutional throughout, or up to a global pooling."""
        layers = self._downstream(
            name, lambda node: node.attributes.get("global_pool", "").lower() not in ("true", "1")
        )
        return all(_KEEPS_SHAPE.fullmatch(node.op) or _TAKES_ANY_IMAGE.fullmatch(node.op) for node in layers)
