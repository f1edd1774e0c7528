import json
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import pytest

import onnxport
from onnxport.testing import FrameworkConformance, assert_parity

MODELS = Path(__file__).parents[1] / "models.py"


class TestConformance(FrameworkConformance):
    framework = "jax"

    def make_model(self):
        return f"{MODELS}:mlp", {"x": ("batch", 8)}


@pytest.mark.parametrize(("name", "shape"), [("cnn", "batch,8,8,3"), ("attention", "batch,length,16")])
def test_models(name, shape):
    assert_parity(f"{MODELS}:{name}", {"x": shape})


def test_gradients():
    gradient = onnxport.export(f"{MODELS}:mlp", {"x": "batch,8"}, gradient=True)
    assert gradient.report.verified and gradient.wrt[:2] == ["x", "weight0"]


def test_a_plain_function_is_known_by_its_inputs():
    assert assert_parity(lambda x: jnp.tanh(x) * 2, (jnp.arange(4.0),)).framework == "jax"


@pytest.mark.parametrize(
    "function",
    [
        lambda x: jax.lax.select_n((x > 0).astype(jnp.int32) * 2, x, x * 2, x * 3),
        lambda x: x.reshape(-1) + jnp.ones(x.size) / x.size,
        lambda x: (x.max(1), 2.0),
        lambda x: jnp.einsum("bi,bj->jbi", x, x),
    ],
)
def test_primitives(function):
    assert_parity(function, {"x": ("batch", 4)}, framework="jax")


def test_batch_mode(tmp_path):
    (tmp_path / "store.toml").write_text(f"[[model]]\nsource = {json.dumps(f'{MODELS}:mlp')}")
    subprocess.run([sys.executable, "-m", "onnxport", "batch", tmp_path / "store.toml", "-o", tmp_path], check=True)
    assert (tmp_path / "mlp.onnx").exists()
