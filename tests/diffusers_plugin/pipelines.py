"""Tiny pipelines with random weights."""

import string

import diffusers
import torch
import transformers


def tokenizer():
    letters = [letter + end for end in ("", "</w>") for letter in string.ascii_lowercase + ",'"]
    vocab = {token: index for index, token in enumerate([*letters, "<|startoftext|>", "<|endoftext|>"])}
    return transformers.CLIPTokenizer(vocab=vocab, merges=[], model_max_length=16)


def clip(kind=transformers.CLIPTextModel):
    sizes = {"hidden_size": 8, "intermediate_size": 8, "projection_dim": 8, "max_position_embeddings": 16}
    tokens = {"vocab_size": 58, "bos_token_id": 56, "eos_token_id": 57, "pad_token_id": 57}
    return kind(transformers.CLIPTextConfig(num_hidden_layers=1, num_attention_heads=2, **sizes, **tokens)).eval()


def vae(**changes):
    blocks = {"down_block_types": ["DownEncoderBlock2D"] * 2, "up_block_types": ["UpDecoderBlock2D"] * 2}
    return diffusers.AutoencoderKL(block_out_channels=[4, 4], norm_num_groups=2, **blocks | changes).eval()


def unet(**changes):
    settings = {
        "sample_size": 8,
        "block_out_channels": [8, 8],
        "layers_per_block": 1,
        "norm_num_groups": 2,
        "down_block_types": ["DownBlock2D"] * 2,
        "up_block_types": ["UpBlock2D"] * 2,
        "cross_attention_dim": 8,
        "attention_head_dim": 2,
    }
    return diffusers.UNet2DConditionModel(**settings | changes).eval()


def stable_diffusion():
    torch.manual_seed(0)
    scheduler = diffusers.DDIMScheduler(steps_offset=1, clip_sample=False, beta_end=0.004)
    return diffusers.StableDiffusionPipeline(
        vae(), clip(), tokenizer(), unet(), scheduler, None, None, requires_safety_checker=False
    )


def stable_diffusion_xl():
    torch.manual_seed(0)
    added = {"addition_embed_type": "text_time", "addition_time_embed_dim": 4}
    denoiser = unet(cross_attention_dim=16, projection_class_embeddings_input_dim=32, **added)
    encoders = clip(), clip(transformers.CLIPTextModelWithProjection)
    scheduler = diffusers.EulerDiscreteScheduler(beta_end=0.004)
    return diffusers.StableDiffusionXLPipeline(vae(), *encoders, tokenizer(), tokenizer(), denoiser, scheduler)


def stable_diffusion_3():
    torch.manual_seed(0)
    widths = {"joint_attention_dim": 16, "caption_projection_dim": 8, "pooled_projection_dim": 16}
    denoiser = diffusers.SD3Transformer2DModel(8, 2, 4, 2, 4, 2, out_channels=4, **widths).eval()
    encoders = [each for _ in range(2) for each in (clip(transformers.CLIPTextModelWithProjection), tokenizer())]
    scheduler = diffusers.FlowMatchEulerDiscreteScheduler()
    return diffusers.StableDiffusion3Pipeline(denoiser, scheduler, vae(shift_factor=0.1), *encoders, None, None)


def flux():
    torch.manual_seed(0)
    widths = {"joint_attention_dim": 8, "pooled_projection_dim": 8, "attention_head_dim": 8, "num_attention_heads": 2}
    denoiser = diffusers.FluxTransformer2DModel(
        in_channels=16, num_layers=1, num_single_layers=1, guidance_embeds=True, axes_dims_rope=(2, 2, 4), **widths
    ).eval()
    config = transformers.T5Config(vocab_size=58, d_model=8, d_kv=4, d_ff=8, num_layers=1, num_heads=2)
    scheduler, t5 = diffusers.FlowMatchEulerDiscreteScheduler(), transformers.T5EncoderModel(config).eval()
    return diffusers.FluxPipeline(scheduler, vae(shift_factor=0.1), clip(), tokenizer(), t5, tokenizer(), denoiser)
