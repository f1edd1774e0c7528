"""Exports small torch functions, and compares ONNX Runtime with eager torch."""

import functools
import itertools
import warnings

import onnx
import onnx_ir as ir
import onnxruntime
import torch
from torch.utils import _pytree as pytree

import onnxport_torch
from onnxport_torch._base.tensors import from_array, to_array

TOLERANCE = {
    torch.bfloat16: (3e-2, 3e-2),
    torch.float16: (1e-2, 2e-3),
    torch.float32: (1e-4, 2e-5),
    torch.float64: (1e-7, 1e-7),
}


class Call(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def frozen(model):
    """Runs `model` inside a generator, where a capture cannot follow both sides of a branch."""

    def results(x):
        yield model(x)

    return lambda x: next(results(x))


def fresh(tree):
    return pytree.tree_map_only(torch.Tensor, lambda t: t.detach().clone(memory_format=torch.contiguous_format), tree)


def arrays(tree):
    return [to_array(leaf) for leaf in pytree.tree_leaves(tree) if torch.is_tensor(leaf)]


def assert_matches(program, model, args, tolerance=None):
    """Every output has eager torch's dtype, shape and values."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    proto = ir.to_proto(program.model)
    onnx.checker.check_model(proto, full_check=True)
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options)
    names = [value.name for value in program.model.graph.inputs]
    results = session.run(None, dict(zip(names, arrays(fresh(args)), strict=True)))
    expected = [leaf for leaf in pytree.tree_leaves(model(*fresh(args))) if leaf is not None]
    expected = [torch.tensor(leaf, dtype=torch.float64) if isinstance(leaf, float) else leaf for leaf in expected]
    for index, (result, wanted) in enumerate(zip(results, arrays(list(map(torch.as_tensor, expected))), strict=True)):
        got, wanted = from_array(result), from_array(wanted)
        rtol, atol = TOLERANCE.get(wanted.dtype, (0, 0))
        if tolerance and wanted.is_floating_point():
            rtol, atol = tolerance
        message = functools.partial("output {}: {}".format, index)
        torch.testing.assert_close(got, wanted, rtol=rtol, atol=atol, equal_nan=True, msg=message)


def _dynamic_shapes(args, dynamic):
    if dynamic is True:
        return pytree.tree_map(
            lambda leaf: dict.fromkeys(range(leaf.dim()), torch.export.Dim.AUTO) if torch.is_tensor(leaf) else None,
            args,
        )
    return tuple(dict.fromkeys(axes, torch.export.Dim.DYNAMIC) if axes else None for axes in dynamic)


def check(model, *args, dynamic=None, others=(), fallback=False, tolerance=None, **options):
    """Exports `model(*args)`, compares it with eager torch on `args` and each tuple in `others`, and returns it.

    `dynamic` lists the free axes of each argument, such as `[[0, 2], []]`; True frees all that torch can leave free.
    Without `fallback`, every op must have a translator. `tolerance` is (rtol, atol). `options` go to `export`.
    """
    module = Call(model).eval()
    shapes = (_dynamic_shapes(args, dynamic),) if dynamic else None
    program = onnxport_torch.export(module, fresh(args), dynamic_shapes=shapes, verify=False, **options)
    detours = [route for route in program.report.routes if route.route != "translator"]
    assert fallback or not detours, f"no translator took {detours}"
    for inputs in (args, *others):
        assert_matches(program, module, inputs, tolerance)
    return program


@functools.cache
def opinfos():
    """torch's operator database, by full name. Importing it takes several seconds."""
    from torch.testing._internal import common_methods_invocations as database

    return {info.full_name: info for info in database.op_db}


class Sample:
    """One call from the database: its tensors are the inputs, and its other arguments are constants."""

    def __init__(self, info, sample):
        self.info, self.text = info, f"{info.full_name}: {sample.summary()}"
        call = ((sample.input, *sample.args), sample.kwargs)
        self.leaves, self.spec = pytree.tree_flatten(call, is_leaf=lambda leaf: isinstance(leaf, torch.Size))
        self.inputs = fresh([leaf for leaf in self.leaves if torch.is_tensor(leaf)])

    def __call__(self, inputs):
        given = iter(inputs)
        args, kwargs = self.spec.unflatten([next(given) if torch.is_tensor(leaf) else leaf for leaf in self.leaves])
        return self.info(*args, **kwargs)

    def succeeds(self, action):
        try:
            action()
        except Exception:
            return False
        return True

    def runs(self):
        return self.succeeds(lambda: self(fresh(self.inputs)))

    def captures(self, dynamic):
        shapes = (_dynamic_shapes((self.inputs,), True),) if dynamic else None
        return self.succeeds(lambda: torch.export.export(Call(self), (fresh(self.inputs),), dynamic_shapes=shapes))


def _failures(samples, dynamic, options):
    """Checks all samples in one export, and halves a batch that fails until the culprits stand alone."""

    def call_all(*inputs):
        return [sample(own) for sample, own in zip(samples, inputs, strict=True)]

    try:
        check(call_all, *(sample.inputs for sample in samples), dynamic=dynamic, **options)
    except Exception as error:
        if len(samples) > 1:
            middle = len(samples) // 2
            return _failures(samples[:middle], dynamic, options) + _failures(samples[middle:], dynamic, options)
        if samples[0].captures(dynamic):
            return [f"{samples[0].text}{' (dynamic)' * dynamic}\n    {' '.join(str(error).split())[:400]}"]
    return []


def opinfo_failures(names, *, dtypes=(torch.float32,), samples=6, dynamic=(False, True), keep=None, **options):
    """A line for each sample of these OpInfo entries that torch can capture and that `check` fails.

    It takes `samples` samples for each dtype, spread over all that there are. `keep(sample_input)` filters them.
    """
    failures = []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for name in [names] if isinstance(names, str) else names:
            info, batch = opinfos()[name], []
            for dtype in (dtype for dtype in dtypes if dtype in info.supported_dtypes("cpu")):
                torch.manual_seed(0)
                found = list(filter(keep, itertools.islice(info.sample_inputs("cpu", dtype), 200)))
                chosen = [found[i * len(found) // samples] for i in range(samples)] if len(found) > samples else found
                batch += [sample for sample in (Sample(info, each) for each in chosen) if sample.runs()]
            assert batch, f"{name} has no sample in {dtypes}"
            for free in dynamic:
                failures += _failures(batch, free, options)
    return failures


def check_opinfo(names, **options):
    """Asserts that `opinfo_failures` finds nothing."""
    failures = opinfo_failures(names, **options)
    assert not failures, "\n".join(failures)
