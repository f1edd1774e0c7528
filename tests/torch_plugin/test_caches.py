"""`--cache` for decoders whose state is more than keys and values."""

import numpy as np
import onnxruntime
import pytest
import torch

import onnxport

transformers = pytest.importorskip("transformers")
SMALL = {"vocab_size": 30, "hidden_size": 16, "intermediate_size": 16, "initializer_range": 0.3}
HEADS = {"num_attention_heads": 2, "num_key_value_heads": 2, "num_hidden_layers": 2}


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("mamba", {"num_hidden_layers": 1, "state_size": 4}),
        pytest.param("lfm2", {**HEADS, "layer_types": ["conv", "full_attention"]}, marks=pytest.mark.slow),
    ],
)
def test_steps_from_zeros_give_the_logits_of_the_whole_text(tmp_path, kind, settings):
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(kind, **SMALL, **settings))
    model.eval().save_pretrained(tmp_path / "saved")
    program = onnxport.export(
        tmp_path / "saved", None, tmp_path / "model.onnx", framework="torch", cache=True, verify=False
    )

    session, tokens = onnxruntime.InferenceSession(tmp_path / "model.onnx"), torch.randint(3, 30, (3, 7))
    expected = model(input_ids=tokens, use_cache=False).logits.detach()
    slots = {each.name: each.shape for each in session.get_inputs()}
    state = {
        name: np.zeros([3, *(size if isinstance(size, int) else 0 for size in shape[1:])], np.float32)
        for name, shape in slots.items()
        if name.startswith("past_key_values.")
    }
    assert not any("size of 1" in note for note in program.report.notes)
    assert any("conv_states" in name for name in state)
    for start, end in [(0, 4), (4, 5), (5, 6), (6, 7)]:
        given = {
            "input_ids": tokens[:, start:end].numpy(),
            "attention_mask": np.ones((3, end), np.int64),
            "position_ids": np.tile(np.arange(start, end), (3, 1)),
            **state,
        }
        logits, *present = session.run(None, {name: given[name] for name in slots})
        np.testing.assert_allclose(logits, expected[:, start:end], rtol=1e-3, atol=1e-4)
        state = dict(zip(state, present, strict=True))


def test_a_scan_in_chunks_takes_more_chunks_than_the_example_has(tmp_path):
    scan = {"mamba_n_heads": 4, "mamba_d_head": 8, "mamba_d_state": 4, "mamba_chunk_size": 16, "num_hidden_layers": 1}
    model = transformers.BambaModel(transformers.BambaConfig(**SMALL, **HEADS | scan)).eval()
    model.save_pretrained(tmp_path / "saved")
    onnxport.export(tmp_path / "saved", None, tmp_path / "model.onnx", framework="torch", verify=False)
    tokens = torch.randint(3, 30, (2, 40))
    given = {"input_ids": tokens.numpy(), "attention_mask": np.ones((2, 40), np.int64)}
    (states,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, given)
    np.testing.assert_allclose(states, model(tokens, use_cache=False)[0].detach(), rtol=1e-3, atol=1e-4)
