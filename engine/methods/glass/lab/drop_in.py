"""One call that samples a loaded diffusers pipeline with GLASS."""

import warnings
from typing import Any, Literal

import torch
from PIL import Image

from cutaway.engine.errors import CutawayError
from cutaway.engine.methods.glass.lab.sampler import Sampler, require_count
from cutaway.engine.methods.glass.lab.settings import SamplerName
from cutaway.engine.methods.glass.lab.steering import guided, steer
from cutaway.engine.methods.glass.pipelines import PipelineDenoiser
from cutaway.engine.methods.glass.rewards import Reward


def generate(
    pipeline: Any,
    prompt: str | None = None,
    reward: Reward | None = None,
    *,
    samples: int = 1,
    sampler: SamplerName = "glass",
    steps: int = 5,
    inner_steps: int = 10,
    rho: float | Literal["ddpm"] = 0.4,
    order: int = 2,
    particles: int = 8,
    beta: float = 10.0,
    reward_guidance: float = 0.0,
    seed: int | None = None,
    batch_size: int = 8,
    **options: Any,
) -> list[Image.Image]:
    """`samples` images, at `steps × inner_steps` model calls each. The pipeline's weights are left as they are.

    With a `reward`, each image is the best of `particles` steered ones, and costs that many times more.
    The reward takes a tensor (n, 3, height, width) from 0 to 1, and returns n numbers.
    `options` go to the pipeline: `guidance_scale`, `negative_prompt`, `height`, `width`, `prompt_embeds`, ….
    """
    calls = Sampler(sampler, steps, inner_steps, rho, order).calls
    for name, count in (("samples", samples), ("particles", particles), ("batch_size", batch_size)):
        require_count(name, count)
    if not callable(reward) and (reward is not None or reward_guidance):
        raise CutawayError('The reward must be a function of a batch of images, such as colour_reward("red").')
    model = PipelineDenoiser(pipeline, prompt, calls=calls, batch_size=batch_size, **options)
    chosen = Sampler(sampler, steps, inner_steps, rho, order, model.clock)
    generator = None if seed is None else torch.Generator().manual_seed(seed)
    if reward is None:
        z = chosen.sample(model, model.noise(samples, generator), generator)
    else:
        decoded = model.scoring(reward)
        denoise = guided(model, decoded, reward_guidance) if reward_guidance else model
        noise = model.noise(samples * particles, generator)
        search = steer(chosen, denoise, noise, decoded, beta=beta, particles=particles, generator=generator)
        if message := search.collapse():
            warnings.warn(message, stacklevel=2)
        z = search.best
    pictures = model.pictures(z)
    pipeline.maybe_free_model_hooks()
    return [Image.fromarray(picture[..., 0] if picture.shape[-1] == 1 else picture) for picture in pictures]
