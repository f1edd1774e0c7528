"""Pipelines as folders: what is written, what is refused, and what optimum makes of it."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

diffusers = pytest.importorskip("diffusers")

import torch  # noqa: E402

import onnxport  # noqa: E402
import onnxport_diffusers  # noqa: E402
from onnxport_diffusers import _bundle  # noqa: E402
from tests.diffusers_plugin import pipelines  # noqa: E402

OPTIMUM = Path(__file__).parents[2] / ".venvs/optimum/bin/python"
PAINTING = {"prompt": "a green door", "height": 32, "width": 16, "num_inference_steps": 3, "output_type": "np"}
IN_OPTIMUM = """
import json, sys, numpy, torch
from optimum.onnxruntime import ORTDiffusionPipeline
pipeline = ORTDiffusionPipeline.from_pretrained(sys.argv[1])
numpy.save(sys.argv[2], pipeline(**json.loads(sys.argv[3]), generator=torch.Generator().manual_seed(1)).images)
"""


@pytest.fixture
def saved(tmp_path):
    pipelines.stable_diffusion().save_pretrained(tmp_path / "pipeline")
    return tmp_path / "pipeline"


def change(path, **entries):
    path.write_text(json.dumps(json.loads(path.read_text()) | entries))


@pytest.mark.parametrize(
    "make",
    [
        pipelines.stable_diffusion,
        *(
            pytest.param(each, marks=pytest.mark.slow)
            for each in (pipelines.stable_diffusion_xl, pipelines.stable_diffusion_3, pipelines.flux)
        ),
    ],
)
def test_optimum_paints_what_torch_does(make, tmp_path):
    pipeline, out = make(), tmp_path / "out"
    pipeline.save_pretrained(tmp_path / "pipeline")
    report = onnxport_diffusers.export(tmp_path / "pipeline", out)
    assert report.verified and not report.weak_outputs
    assert all((out / name / "model.onnx").is_file() for name in ("text_encoder", "vae_decoder", "vae_encoder"))
    if not OPTIMUM.exists():
        pytest.skip("run `scripts/environment optimum` to load the folder in optimum too")
    # Releases of diffusers differ in how long they make the embedding of a text encoder that is absent.
    painting = PAINTING | ({"max_sequence_length": 16} if hasattr(pipeline, "transformer") else {})
    subprocess.run([OPTIMUM, "-I", "-c", IN_OPTIMUM, out, tmp_path / "image.npy", json.dumps(painting)], check=True)
    wanted = pipeline(**painting, generator=torch.Generator().manual_seed(1)).images
    assert wanted.std() > 0.01
    np.testing.assert_allclose(np.load(tmp_path / "image.npy"), wanted, atol=1e-3)


@pytest.mark.slow
def test_a_wrong_link_is_named_and_nothing_is_written(tmp_path, monkeypatch):
    monkeypatch.setattr(_bundle, "from_array", lambda array: torch.tensor(array).flip(0))
    with pytest.raises(onnxport.MismatchError, match="encoder_hidden_states"):
        onnxport_diffusers.export(pipelines.stable_diffusion(), tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_verify_rejects_a_folder_of_other_weights(tmp_path):
    pipeline = pipelines.stable_diffusion()
    onnxport_diffusers.export(pipeline, tmp_path / "out", verify=False)
    with torch.no_grad():
        pipeline.unet.conv_out.bias += 0.01
    with pytest.raises(onnxport.MismatchError, match="unet"):
        onnxport_diffusers.verify(pipeline, tmp_path / "out", data=["a lighthouse"])


@pytest.mark.parametrize(
    ("file", "entries", "message"),
    [
        ("model_index.json", {"unet": ["my_unet", "Mine"]}, "runs no code that a model names"),
        ("model_index.json", {"../unet": ["diffusers", "UNet2DModel"]}, "runs no code that a model names"),
        ("model_index.json", {"_class_name": ["pipeline", "Mine"]}, "not one of diffusers' own"),
        ("text_encoder/config.json", {"attn_implementation": "someone/kernel"}, "which is code on the hub"),
        ("unet/config.json", {"block_out_channels": [4, 4]}, "diffusers cannot load"),
    ],
)
def test_a_folder_cannot_name_code_or_crash_the_export(saved, tmp_path, file, entries, message):
    change(saved / file, **entries)
    with pytest.raises(onnxport.InputError, match=message):
        onnxport_diffusers.export(saved, tmp_path / "out")


def test_pickled_weights_need_a_flag(saved, tmp_path):
    shutil.rmtree(saved / "unet")
    pipelines.unet().save_pretrained(saved / "unet", safe_serialization=False)
    with pytest.raises(onnxport.InputError, match="--allow-pickle"):
        onnxport_diffusers.export(saved, tmp_path / "out")


def test_other_sources_get_advice(saved, tmp_path):
    with pytest.raises(onnxport.InputError, match="onnxport transformers export"):
        onnxport_diffusers.export(saved / "text_encoder", tmp_path / "out")
    from_images = diffusers.StableDiffusionImg2ImgPipeline.from_pipe(pipelines.stable_diffusion())
    with pytest.raises(onnxport.InputError, match="export the text-to-image pipeline"):
        onnxport_diffusers.export(from_images, tmp_path / "out")
