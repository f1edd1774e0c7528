"""Three small JAX models with seeded weights: `onnxport jax export models.py:cnn -o cnn.onnx -i image:batch,8,8,3`."""

import jax
import jax.numpy as jnp
import numpy as np


def weights(*shapes):
    rng = np.random.default_rng(0)
    return [jnp.asarray(rng.standard_normal(shape, np.float32) / 4) for shape in shapes]


def mlp():
    first, bias, second = weights((8, 16), (16,), (16, 4))
    return lambda x: jax.nn.softmax(jax.nn.relu(x @ first + bias) @ second), (jnp.ones((2, 8)),)


def cnn():
    kernel, head = weights((3, 3, 3, 4), (64, 5))

    def apply(image):
        features = jax.lax.conv_general_dilated(
            image, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
        )
        pooled = jax.lax.reduce_window(
            jax.nn.gelu(features), -jnp.inf, jax.lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID"
        )
        return pooled.reshape(pooled.shape[0], -1) @ head

    return apply


def attention():
    *projections, output = weights(*[(16, 16)] * 4)

    def apply(x):
        normal = (x - x.mean(-1, keepdims=True)) * jax.lax.rsqrt(
            ((x - x.mean(-1, keepdims=True)) ** 2).mean(-1, keepdims=True) + 1e-5
        )
        query, key, value = ((normal @ each).reshape(*x.shape[:2], 4, 4) for each in projections)
        scores = jax.nn.softmax(jnp.einsum("bqhd,bkhd->bhqk", query, key) / 2)
        return x + jnp.einsum("bhqk,bkhd->bqhd", scores, value).reshape(x.shape) @ output

    return apply
