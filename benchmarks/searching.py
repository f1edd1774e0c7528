"""Looks for an input on which two ONNX files differ. It shares no code with onnxport's own probing."""

from dataclasses import dataclass, field

import numpy as np
import onnxruntime

RELATIVE, ABSOLUTE = 1e-3, 1e-5

REALS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "normal x 0.01": lambda rng, shape: rng.normal(size=shape) * 0.01,
    "normal x 0.2": lambda rng, shape: rng.normal(size=shape) * 0.2,
    "normal x 4": lambda rng, shape: rng.normal(size=shape) * 4,
    "normal x 15": lambda rng, shape: rng.normal(size=shape) * 15,
    "normal x 100": lambda rng, shape: rng.normal(size=shape) * 100,
    "uniform in 0..1": lambda rng, shape: rng.random(shape),
    "whole in 0..255": lambda rng, shape: rng.integers(0, 256, shape),
    "whole in -3..3": lambda rng, shape: rng.integers(-3, 4, shape),
    "negative": lambda rng, shape: -rng.exponential(2, shape),
    "shifted": lambda rng, shape: rng.normal(rng.normal() * 5, 1, shape),
    "mostly zero": lambda rng, shape: rng.normal(size=shape) * 3 * (rng.random(shape) < 0.1),
    "heavy-tailed": lambda rng, shape: rng.standard_t(2, shape),
    "a random walk": lambda rng, shape: rng.normal(size=shape).cumsum(-1) * 0.3,
    "one value": lambda rng, shape: np.full(shape, rng.choice([0, 1, rng.normal()])),
}


@dataclass
class Input:
    """An input, and the values that are valid for it. A name among `dims` is a dynamic size."""

    dims: tuple
    styles: dict
    """Ways to draw, each `(rng, shape, sizes) -> array`. The first gives the model's example."""
    dtype: type = np.int64


def reals(*dims):
    styles = {name: lambda rng, shape, _, draw=draw: draw(rng, shape) for name, draw in REALS.items()}
    return Input(dims, styles, np.float32)


def integers(count, *dims, dtype=np.int64):
    """From 0 up to, but without, `count`."""
    styles = {
        "uniform": lambda rng, shape, _: rng.integers(0, count, shape),
        "low": lambda rng, shape, _: rng.integers(0, min(count, 4), shape),
        "both ends": lambda rng, shape, _: rng.choice([0, count - 1], shape),
        "one value": lambda rng, shape, _: np.full(shape, rng.integers(count)),
    }
    return Input(dims, styles, dtype)


def padding_mask(*dims, example="full", dtype=np.int64):
    """Each row keeps at least one position."""

    def padded(rng, shape, _):
        return np.arange(shape[1]) < rng.integers(1, shape[1] + 1, (shape[0], 1))

    styles = {
        "full": lambda rng, shape, _: np.ones(shape),
        "padded on the right": padded,
        "padded on the left": lambda *arguments: padded(*arguments)[:, ::-1],
        "with holes": lambda *arguments: arguments[0].permuted(padded(*arguments), axis=1),
    }
    return Input(dims, {example: styles[example]} | styles, dtype)


def lengths(of, *dims):
    """From 1 to the dynamic size `of`."""
    styles = {
        "uneven": lambda rng, shape, sizes: rng.integers(1, sizes[of] + 1, shape),
        "full": lambda rng, shape, sizes: np.full(shape, sizes[of]),
    }
    return Input(dims, styles)


@dataclass
class Domain:
    """All that a model can be given."""

    inputs: dict[str, Input]
    sizes: dict[str, tuple[int, int, int]] = field(default_factory=dict)
    """For each dynamic size: its smallest value, the example's, and the largest that is tried."""

    def arrays(self, rng, sizes, styles):
        return {
            name: np.array(
                each.styles[styles[name]](rng, [sizes.get(dim, dim) for dim in each.dims], sizes), each.dtype, order="C"
            )
            for name, each in self.inputs.items()
        }

    def example(self):
        sizes = {name: example for name, (_, example, _) in self.sizes.items()}
        styles = {name: next(iter(each.styles)) for name, each in self.inputs.items()}
        return self.arrays(np.random.default_rng(0), sizes, styles)

    def draw(self, rng):
        """Inputs, and words that describe them."""

        def size(low, example, high):
            if rng.random() < 0.1:
                return int(rng.choice([low, high]))
            return int(rng.integers(low, (high if rng.random() < 0.15 else min(high, 3 * example)) + 1))

        sizes = {name: size(*each) for name, each in self.sizes.items()}
        styles = {name: str(rng.choice(list(each.styles))) for name, each in self.inputs.items()}
        words = [f"{name} {style}" for name, style in styles.items()] + [f"{name}={n}" for name, n in sizes.items()]
        return self.arrays(rng, sizes, styles), ", ".join(words)


def plain_session(file):
    """ONNX Runtime without its graph optimisations, so that two like files get the same kernels."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    return onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])


def difference(actual, expected, share=1.0):
    """In words, how outputs differ by more than `share` of the bounds above, or None."""
    for index, (got, want) in enumerate(zip(actual, expected, strict=True)):
        if got.shape != want.shape:
            return f"output {index} has the shape {got.shape}, not {want.shape}"
        if want.dtype.kind != "f":
            if count := np.count_nonzero(got != want):
                return f"output {index} differs in {count} of {want.size} integers"
        elif want.size:
            error, scale = np.abs(got - want).max(), np.abs(want).max()
            if not error <= share * max(RELATIVE * scale, ABSOLUTE):
                return f"output {index} is off by {error:.2g} at a scale of {scale:.2g}"
    return None


class Search:
    """`count` inputs on which the sound file is finite and steady, with its outputs."""

    def __init__(self, sound, domain, rng, count):
        session, self.cases = plain_session(sound), []
        for _ in range(10 * count):
            inputs, words = domain.draw(rng)
            outputs = session.run(None, inputs)
            nudged = {
                name: np.array(x * rng.uniform(1 - 1e-6, 1 + 1e-6, x.shape), x.dtype) if x.dtype.kind == "f" else x
                for name, x in inputs.items()
            }
            finite = all(np.isfinite(output).all() for output in outputs)
            if finite and not difference(session.run(None, nudged), outputs, share=0.1):
                self.cases.append((inputs, words, outputs))
            if len(self.cases) == count:
                return
        raise RuntimeError(f"the sound file is finite and steady on only {len(self.cases)} inputs")

    def witness(self, session):
        """The first inputs on which `session` differs, with words for them and for the difference, or None."""
        for number, (inputs, words, expected) in enumerate(self.cases, start=1):
            try:
                found = difference(session.run(None, inputs), expected)
            except Exception:
                found = "it does not run"
            if found:
                return inputs, f"input {number} of {len(self.cases)} ({words}): {found}"
        return None
