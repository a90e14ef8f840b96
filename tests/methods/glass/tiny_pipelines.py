"""Tiny random diffusers pipelines of real families, which need no download."""

import string

import diffusers as d
import torch
from transformers import CLIPTextConfig, CLIPTextModel, CLIPTokenizer

from cutaway.engine.training.loop import seeded

WIDTH = 16
_BLOCKS = {"block_out_channels": (8, 16), "layers_per_block": 1, "norm_num_groups": 4, "sample_size": 8}


def build(family, **schedule):
    """The pipeline, and the options of one prompt."""
    with seeded(0):
        pipeline, options = _FAMILIES[family](schedule)
    pipeline.set_progress_bar_config(disable=True)
    for part in pipeline.components.values():
        if isinstance(part, torch.nn.Module):
            part.eval()
    return pipeline, options


def _ddim(schedule):
    return d.DDIMScheduler(clip_sample=False, timestep_spacing="trailing", steps_offset=1, **schedule)


def _vae(channels=4, **config):
    blocks = {"down_block_types": ["DownEncoderBlock2D"] * 2, "up_block_types": ["UpDecoderBlock2D"] * 2}
    return d.AutoencoderKL(block_out_channels=(8, 8), norm_num_groups=4, latent_channels=channels, **blocks, **config)


def _conditional_unet(**config):
    down, up = ("DownBlock2D", "CrossAttnDownBlock2D"), ("CrossAttnUpBlock2D", "UpBlock2D")
    return d.UNet2DConditionModel(
        down_block_types=down, up_block_types=up, cross_attention_dim=WIDTH, attention_head_dim=2, **_BLOCKS, **config
    )


def _embeddings(*signs):
    shapes = {"prompt_embeds": (1, 5, WIDTH), "pooled_prompt_embeds": (1, WIDTH)}
    return {sign + name: torch.randn(shape) for sign in signs for name, shape in shapes.items()}


def _no_text(count):
    return {part + end: None for part in ("text_encoder", "tokenizer") for end in ("", "_2", "_3")[:count]}


def _ddpm(schedule):
    unet = d.UNet2DModel(down_block_types=["DownBlock2D"] * 2, up_block_types=["UpBlock2D"] * 2, **_BLOCKS)
    return d.DDPMPipeline(unet, d.DDPMScheduler(**schedule)), {}


def _stable_diffusion(schedule):
    words = ["<|startoftext|>", "<|endoftext|>", *(c + end for c in string.ascii_lowercase for end in ("", "</w>"))]
    tokenizer = CLIPTokenizer({word: n for n, word in enumerate(words)}, [], model_max_length=12)
    sizes = {"hidden_size": WIDTH, "intermediate_size": WIDTH, "num_attention_heads": 2, "num_hidden_layers": 1}
    encoder = CLIPTextModel(CLIPTextConfig(vocab_size=len(words), bos_token_id=0, eos_token_id=1, **sizes))
    parts = (_vae(), encoder, tokenizer, _conditional_unet(), _ddim(schedule), None, None)
    options = {"prompt": "a red boat", "negative_prompt": "fog", "guidance_scale": 3.0}
    return d.StableDiffusionPipeline(*parts, requires_safety_checker=False), options


def _sdxl(schedule):
    unet = _conditional_unet(
        addition_embed_type="text_time", addition_time_embed_dim=4, projection_class_embeddings_input_dim=24 + WIDTH
    )
    pipeline = d.StableDiffusionXLPipeline(vae=_vae(), unet=unet, scheduler=_ddim(schedule), **_no_text(2))
    return pipeline, _embeddings("", "negative_")


def _sd3(_schedule):
    widths = {"joint_attention_dim": WIDTH, "caption_projection_dim": WIDTH, "pooled_projection_dim": WIDTH}
    transformer = d.SD3Transformer2DModel(
        8, 1, 4, 1, attention_head_dim=8, num_attention_heads=2, out_channels=4, **widths
    )
    scheduler = d.FlowMatchEulerDiscreteScheduler(shift=3.0)
    pipeline = d.StableDiffusion3Pipeline(transformer, scheduler, _vae(shift_factor=0.1), **_no_text(3))
    return pipeline, _embeddings("", "negative_")


def _flux(_schedule):
    widths = {"joint_attention_dim": WIDTH, "pooled_projection_dim": WIDTH, "attention_head_dim": 16}
    layers = {"num_layers": 1, "num_single_layers": 1, "num_attention_heads": 2}
    transformer = d.FluxTransformer2DModel(
        in_channels=4, axes_dims_rope=(4, 4, 8), guidance_embeds=True, **widths, **layers
    )
    scheduler = d.FlowMatchEulerDiscreteScheduler(use_dynamic_shifting=True)
    pipeline = d.FluxPipeline(scheduler, _vae(1, shift_factor=0.1), transformer=transformer, **_no_text(2))
    return pipeline, _embeddings("") | {"height": 16, "width": 24}


_FAMILIES = {"ddpm": _ddpm, "sd": _stable_diffusion, "sdxl": _sdxl, "sd3": _sd3, "flux": _flux}
