"""Random graphs, dense in the patterns that the passes look for and in their near misses."""

import math

import numpy as np
from onnx_ir import DataType

from onnxport._model.sizes import Size
from onnxport._translate.building.builder import Builder, Step
from tests.core.op_cases import model_of

SPECIAL = [0.0, -0.0, 1.0, -1.0, 1e-8, 1 + 2**-23, 2.5, np.inf]
CASTS = [DataType.DOUBLE, DataType.FLOAT16, DataType.BOOL, DataType.FLOAT]


class Maker:
    """Each method named `make_*` computes a float32 tensor from `x`, and perhaps from earlier ones."""

    def __init__(self, random, opset):
        self.random, self.op, self.pool = random, Builder(opset), []
        self.numbers = np.random.default_rng(random.randrange(2**32))

    def weight(self, *shape, low=-1):
        return self.op.tensor(self.numbers.uniform(low, 1, shape).astype(np.float32))

    def like(self, x):
        return self.random.choice([each for each in self.pool if each.dims == x.dims] or [x])

    def grow(self, steps, count):
        for _ in range(count):
            x = self.pool[-1] if self.random.random() < 0.7 else self.random.choice(self.pool)
            result = getattr(self, f"make_{self.random.choice(steps)}")(x)
            if 1 <= result.rank <= 5 and math.prod(dim for dim in result.dims if isinstance(dim, int)) < 3000:
                self.pool.append(result)
        return self.pool[-1]

    def make_unary(self, x):
        return self.op.emit(self.random.choice(["Neg", "Relu", "Abs", "Identity", "Floor", "Dropout", "Sum"]), x)[0]

    def make_binary(self, x):
        other = self.random.choice([self.like(x), *SPECIAL, np.ones([1] * (x.rank + 1)), np.zeros(1)])
        return self.op.emit(self.random.choice(["Add", "Sub", "Mul", "Div"]), *self.random.sample([x, other], 2))[0]

    def make_twice(self, x):
        alphas = [self.random.choice([0.0, -0.0, 0.5]) for _ in range(2)]
        return self.op.Concat(*(self.op.LeakyRelu(x, alpha=alpha) for alpha in alphas), axis=0)

    def make_cast(self, x):
        # Between two casts, ONNX Runtime may skip the rounding to float16; Floor leaves nothing to round.
        x = self.op.Floor(self.op.Clip(x, -99, 99))
        for dtype in (*self.random.choices(CASTS, k=2), DataType.FLOAT):
            x = self.op.Cast(x, to=dtype)
        return x

    def make_narrowing(self, x):
        return self.op.Cast(self.op.Cast(self.op.Cast(x, to=DataType.DOUBLE) / 3, to=DataType.FLOAT), to=DataType.FLOAT)

    def make_where(self, x):
        # ONNX Runtime's Where turns -0 into 0.
        condition = self.random.choice([np.array(True), np.array([False]), x > 0])
        return self.op.Where(condition, self.op.Abs(x), self.op.Abs(self.like(x)))

    def make_transpose(self, x):
        return self.op.Transpose(x, perm=self.random.sample(range(x.rank), x.rank))

    def make_reshape(self, x):
        dims = self.random.choice([[-1], [x.dims[0], -1], x.dims[::-1], [1, *x.dims], [*x.dims[:-1], 1, x.dims[-1]]])
        return self.random.choice([self.op.reshape, self.op.Reshape])(x, list(dims))

    def make_squeeze(self, x):
        ones = [axis for axis, dim in enumerate(x.dims) if dim == 1]
        axis = self.random.randrange(x.rank)
        if ones and self.random.random() < 0.6:
            return self.op.Squeeze(x, [self.random.choice(ones)])
        return self.op.Unsqueeze(x, [axis]) if self.random.random() < 0.7 else self.op.Flatten(x, axis=axis)

    def make_slice(self, x):
        start, end, step = self.random.choice([(0, 2**62, 1), (0, 2, 1), (-1, -(2**62), -1), (0, 99, 2), (-2, 99, 1)])
        return self.op.Slice(x, [start], [end], [self.random.randrange(-x.rank, x.rank)], [step])

    def make_concat(self, x):
        axis = self.random.choice([0, -1])
        parts = [x, self.like(x), self.op.Slice(x, [0], [0], [axis])]
        return self.op.Concat(x, *self.random.sample(parts, self.random.randrange(3)), axis=axis)

    def make_split(self, x):
        return self.random.choice(self.op.emit("Split", self.op.Concat(x, -x, axis=0), num_outputs=2, outputs=2))

    def make_expand(self, x):
        dims = self.random.choice([x.dims, (2, *x.dims), (1,)])
        small = self.random.choice([self.weight(1), self.op.Expand(self.weight(1), [x.dims[-1]]), x])
        return self.op.Expand(small, list(dims)) * self.random.choice([x, 2.0])

    def make_shape(self, x):
        size = self.op.Gather(self.op.Concat(self.op.Shape(x), [3], axis=0), self.random.randrange(-1, x.rank))
        steps = self.op.Range(self.op.Max(size, 2), self.op.Min(size, -3), -2)
        return x + self.op.cast(self.op.Gather(steps, -1) * self.op.Size(x) / 2, x.dtype)

    def make_constant(self, x):
        return self.weight(*self.random.choice([(3,), (2, 3), (1, 4, 2), (20, 30)]))

    def make_function(self, x):
        return self.op.emit(self.random.choice(["Tanh", "Sign", "Sqrt", "Softmax", "ReduceMax"]), x)[0]

    def make_branch(self, x):
        condition = self.random.choice([self.op.tensor(True), self.op.tensor(False), self.op.Size(x) > 7])
        other = self.like(x)
        return self.op.if_else(condition, lambda: [self.make_unary(self.make_unary(x))], lambda: [other])[0]

    def make_loop(self, x):
        def body(index, state):
            return Step([self.make_unary(state[0]) + self.make_unary(x) * (self.weight(1) + 1)])

        return self.op.loop(body, [x], count=2)[0]

    # The steps below keep the layout [batch, channel, ...].

    def make_conv(self, x):
        channels, group = x.dims[1], self.random.choice([1, 2])
        bias = self.random.choice([None, self.weight(4)])
        if self.random.random() < 0.4:
            return self.op.ConvTranspose(x, self.weight(channels, 4 // group, 2, 1), bias, group=group)
        padding = self.random.choice([{"pads": [1, 0, 0, 1]}, {"auto_pad": "SAME_UPPER"}])
        return self.op.Conv(x, self.weight(4, channels // group, 2, 2), bias, group=group, **padding)

    def make_pad(self, x):
        pads, axes = self.random.choice(
            [([1, 0, 2, 1], [2, -1]), ([0, 0, 1, 0] * 2, None), ([1, 1], [1]), ([0, 0], [2])]
        )
        mode, fill = self.random.choice([("constant", None), ("constant", 0), ("constant", 1), ("edge", None)])
        return self.op.Pad(x, pads, fill, axes, mode=mode)

    def make_norm(self, x):
        statistics = [self.weight(x.dims[1], low=low) for low in (-1, -1, -1, 0.3)]
        return self.op.BatchNormalization(x, *statistics, epsilon=0.01)

    def make_scale(self, x):
        shape = self.random.choice([(), (x.dims[1], *[1] * (x.rank - 2)), (x.dims[-1],)])
        operands, op_type = [x, self.weight(*shape, low=0.5)], self.random.choice(["Add", "Sub", "Mul", "Div"])
        return self.op.emit(op_type, *(operands if op_type == "Div" else self.random.sample(operands, 2)))[0]

    def make_dense(self, x):
        weight, flipped = self.weight(x.dims[1], 4), self.weight(4, x.dims[1])
        match self.random.randrange(4):
            case 0:
                return self.op.MatMul(x, weight)
            case 1:
                return self.op.MatMul(x, self.op.Transpose(flipped))
            case 2:
                return self.op.Gemm(self.op.Transpose(x), weight, transA=1, beta=3.0)
        return self.op.Gemm(x, flipped, self.weight(4), transB=1, alpha=0.5, beta=2.0)

    def make_residual(self, x):
        return self.op.Tanh(x) if self.random.random() < 0.5 else x + self.like(x)


ARITHMETIC = ["unary", "binary", "cast", "narrowing", "where", "twice", "branch", "loop"]
LAYOUT = ["transpose", "transpose", "reshape", "squeeze", "slice", "slice", "concat", "split", "expand"]
CONSTANTS = [*ARITHMETIC, *LAYOUT, "constant", "constant", "constant", "shape", "function"]
IMAGES = ["conv", "conv", "pad", "norm", "scale", "residual"]
MATRICES = ["dense", "dense", "norm", "scale", "residual"]


def random_model(random, steps):
    """A model with a dynamic batch, and inputs for it."""
    maker = Maker(random, random.choice([11, 13, 20]))
    shape = (4, 3, 4) if steps is IMAGES else (4,) if steps is MATRICES else (1, 3)
    x = maker.op._parameter(DataType.FLOAT, [Size.named("batch"), *shape], "x")
    maker.pool.append(x)
    outputs = [maker.grow(steps, 12), *random.choices(maker.pool, k=2)]
    data = maker.numbers.normal(size=(random.choice([1, 2, 4]), *shape)).astype(np.float32)
    if steps not in (IMAGES, MATRICES):
        data.flat[:3] = random.sample([0.0, -0.0, np.nan, np.inf, 1e-9], 3)
    return model_of(maker.op, [x], outputs), [data]
