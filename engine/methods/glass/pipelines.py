"""Samples a diffusers pipeline with GLASS, by wrapping it as a denoiser.

The pipeline is started once and stopped at its first network call, whose arguments are kept. So prompts, LoRA
adapters and size conditioning are prepared by the pipeline's own code, and only the sampling loop is replaced.
"""

import math
import warnings
from collections.abc import Mapping
from contextlib import suppress
from inspect import signature
from typing import Any, Literal

import numpy as np
import torch
from PIL import Image
from torch import Generator, Tensor

from cutaway.engine.errors import CutawayError, first_line, suggest
from cutaway.engine.methods.glass.rewards import Reward, score
from cutaway.engine.methods.glass.sampler import Sampler, SamplerName, require_count
from cutaway.engine.methods.glass.steering import guided, steer
from cutaway.engine.models.batching import Batcher
from cutaway.engine.models.diffusion import require_supported

# Options that only shape the network's inputs. The others act in the loop that is replaced, and would do nothing.
_OPTIONS = (
    *("guidance_scale", "height", "width", "clip_skip", "max_sequence_length", "original_size", "target_size"),
    *("crops_coords_top_left", "cross_attention_kwargs", "joint_attention_kwargs"),
    *(f"{sign}prompt{end}" for sign in ("", "negative_") for end in ("", "_2", "_3", "_embeds")),
    *("pooled_prompt_embeds", "negative_pooled_prompt_embeds"),
)
_SHARED_BY_THE_BATCH = ("txt_ids", "img_ids")
_OUTPUT_TYPES = ("pil", "np", "pt", "latent")
_PREDICTIONS = ("epsilon", "v_prediction", "sample")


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
    generator: Generator | None = None,
    num_inference_steps: int | None = None,
    output_type: Literal["pil", "np", "pt", "latent"] = "pil",
    return_particles: bool = False,
    **options: Any,
) -> Any:
    """`samples` images, at `steps × inner_steps` model calls each. The pipeline's weights are left as they are.

    With a `reward`, each image is the best of `particles` steered ones, and costs that many times more.
    The reward takes a tensor (n, 3, height, width) from 0 to 1, and returns n numbers.
    `options` go to the pipeline: `guidance_scale`, `negative_prompt`, `height`, `width`, `prompt_embeds`, ….

    `generator` and `output_type` are as in diffusers. `num_inference_steps` is the model calls for an image, which are
    split into as many transitions as divide them, up to `steps`. With `return_particles`, the result is every
    particle's image, search by search, and their rewards as (samples, particles).
    """
    if num_inference_steps is not None:
        for name, count in (("num_inference_steps", num_inference_steps), ("steps", steps)):
            require_count(name, count)
        most = min(steps, max(1, num_inference_steps // 2))  # one call is no inner flow
        steps = max(count for count in range(1, most + 1) if not num_inference_steps % count)
        inner_steps = num_inference_steps // steps
    if output_type not in _OUTPUT_TYPES:
        raise CutawayError(f"output_type cannot be {output_type!r}. {suggest(str(output_type), _OUTPUT_TYPES)}")
    if generator is not None and (seed is not None or not isinstance(generator, Generator)):
        raise CutawayError("Pass one torch.Generator as generator, or else a seed.")
    if return_particles and reward is None:
        raise CutawayError("There are particles only in a search. Pass a reward, or leave return_particles out.")
    calls = Sampler(sampler, steps, inner_steps, rho, order).calls
    for name, count in (("samples", samples), ("particles", particles), ("batch_size", batch_size)):
        require_count(name, count)
    if not callable(reward) and (reward is not None or reward_guidance):
        raise CutawayError('The reward must be a function of a batch of images, such as colour_reward("red").')
    model = PipelineDenoiser(pipeline, prompt, calls=calls, batch_size=batch_size, **options)
    chosen = Sampler(sampler, steps, inner_steps, rho, order, model.clock)
    generator = generator if seed is None else torch.Generator().manual_seed(seed)
    if reward is None:
        z = chosen.sample(model, model.noise(samples, generator), generator)
    else:
        decoded = model.scoring(reward)
        denoise = guided(model, decoded, reward_guidance) if reward_guidance else model
        noise = model.noise(samples * particles, generator)
        search = steer(chosen, denoise, noise, decoded, beta=beta, particles=particles, generator=generator)
        if message := search.collapse():
            warnings.warn(message, stacklevel=2)
        z = search.particles.flatten(0, 1) if return_particles else search.best
    images = z if output_type == "latent" else _as_output(model.pictures(z), output_type)
    pipeline.maybe_free_model_hooks()
    return (images, search.rewards) if return_particles else images


def _as_output(pictures: np.ndarray, output_type: str) -> Any:
    if output_type == "pil":
        return [Image.fromarray(picture[..., 0] if picture.shape[-1] == 1 else picture) for picture in pictures]
    shades = pictures.astype(np.float32) / 255
    return shades if output_type == "np" else torch.from_numpy(shades).permute(0, 3, 1, 2)


class _Stop(BaseException):
    """Ends the pipeline's own loop."""


class PipelineDenoiser:
    """`denoise(x, t)` on the pipeline's pixels or latents, with classifier-free guidance inside.

    `clock` is its schedule, for `Sampler`. A flow model's is the scheduler's own for `calls` steps.
    """

    def __init__(
        self, pipeline: Any, prompt: str | None = None, *, calls: int = 50, batch_size: int = 16, **options: Any
    ) -> None:
        self.pipeline, self.kind = pipeline, require_supported(pipeline)
        # Two, since decoding takes far more memory than a network call.
        self._calls, self._decodings = (
            Batcher(batch_size, "Choose a smaller size or a 16-bit dtype.") for _ in range(2)
        )
        self._network = pipeline.unet if hasattr(pipeline, "unet") else pipeline.transformer
        self._vae = getattr(pipeline, "vae", None)
        self.prediction = self._read_prediction()
        self._options = self._check_options({"prompt": prompt, **options})
        self._arguments = self._first_call(calls)
        self._state_name = "hidden_states" if "hidden_states" in self._arguments else "sample"
        state = self._arguments.pop(self._state_name)
        del self._arguments["timestep"]
        self.passes = len(state)  # 2 with classifier-free guidance
        self.shape, self.device, self._dtype = tuple(state.shape[1:]), state.device, state.dtype
        self._guidance = pipeline.guidance_scale if self.passes == 2 else 1.0
        self._require_honoured()
        if self.prediction == "flow":
            self.clock: list[float] = np.unique([*(1 - pipeline.scheduler.sigmas.cpu().double().numpy()), 1.0]).tolist()
        else:
            kept = pipeline.scheduler.alphas_cumprod.cpu().double().numpy()
            alpha, sigma = np.sqrt(kept), np.sqrt(1 - kept)
            self._angles = np.arctan2(sigma, alpha)  # finite even where the last step has no signal
            self.clock = np.append((alpha / (alpha + sigma))[::-1], 1.0).tolist()

    @property
    def description(self) -> str:
        config = self.pipeline.scheduler.config
        named = str(config.get("beta_schedule")).replace("_", " ")
        schedule = "a straight line from noise to data" if self.prediction == "flow" else f"a {named} noise schedule"
        guess = {"epsilon": "the noise (ε)", "sample": "the clean sample"}.get(self.prediction, "a velocity")
        space = f"{'×'.join(map(str, self.shape))} {'pixels' if self._vae is None else 'latents'}"
        guidance = f" With prompt guidance of {self._guidance:g}, a call is two network passes." * (self.passes == 2)
        return f"This {self.kind} predicts {guess}. It works on {space}, and follows {schedule}.{guidance}"

    def __call__(self, x: Tensor, t: float) -> Tensor:
        if self.prediction == "flow":
            scale = 1 if self.kind == "FluxPipeline" else self.pipeline.scheduler.config.num_train_timesteps
            return x - (1 - t) * self._predict(x, scale * (1 - t))
        norm = math.hypot(t, 1 - t)
        x, alpha, sigma = x / norm, t / norm, (1 - t) / norm
        # Past the cleanest index the network is held there. Its answer then matters less and less.
        output = self._predict(x, float(np.interp(math.atan2(sigma, alpha), self._angles, range(len(self._angles)))))
        if self.prediction == "epsilon":
            denoised = (x - sigma * output) / alpha
        else:
            denoised = alpha * x - sigma * output if self.prediction == "v_prediction" else output
        # An ε model's errors grow as 1/alpha. Pixels have a known range; latents do not.
        return denoised.clamp(-1, 1) if self._vae is None else denoised

    def noise(self, count: int, generator: Generator | None = None) -> Tensor:
        """Standard normal states in the model's shape."""
        device = generator.device if generator else None
        return torch.randn(count, *self.shape, generator=generator, device=device).to(self.device)

    def decode(self, z: Tensor) -> Tensor:
        """Images (n, channels, height, width) from 0 to 1, through which gradients pass."""
        if self._vae is not None:
            z = torch.cat(list(self._decodings.map(self._decode_latents, z)))
        return (z.float() / 2 + 0.5).clamp(0, 1)

    def scoring(self, reward: Reward) -> Reward:
        """A reward on images, as one on the model's own states."""
        return lambda z: score(reward, self.decode(z))

    def encode(self, images: Tensor) -> Tensor:
        """The inverse of `decode`."""
        z = 2 * images.to(self.device) - 1
        if self._vae is None:
            return z
        config = self._vae.config
        encoded = self._vae.encode(z.to(self._vae.dtype))
        z = (encoded.latent_dist.mode() if hasattr(encoded, "latent_dist") else encoded.latents).float()
        z = (z - (config.get("shift_factor") or 0)) * config.scaling_factor
        return self.pipeline._pack_latents(z, *z.shape) if self.kind == "FluxPipeline" else z

    @torch.no_grad()
    def pictures(self, z: Tensor) -> np.ndarray:
        """uint8 images (n, height, width, channels), after the pipeline's own safety checker and watermark."""
        images = 2 * self.decode(z) - 1
        if not images.isfinite().all():
            raise CutawayError("The pipeline's decoder gave NaN. Load it as float32 or bfloat16.")
        if getattr(self.pipeline, "safety_checker", None) is not None:
            images, flagged = self.pipeline.run_safety_checker(images, self.device, self._dtype)
            images[torch.tensor(flagged)] = -1
        if getattr(self.pipeline, "watermark", None) is not None:
            images = self.pipeline.watermark.apply_watermark(images)
        return ((images + 1) * 127.5).round().byte().permute(0, 2, 3, 1).cpu().numpy()

    @property
    def size(self) -> tuple[int, int]:
        """An image's height and width."""
        if self.kind == "FluxPipeline":
            usual = self.pipeline.default_sample_size * self.pipeline.vae_scale_factor
            patch = 2 * self.pipeline.vae_scale_factor
            height, width = (self._options.get(side, usual) // patch * patch for side in ("height", "width"))
            return height, width
        factor = getattr(self.pipeline, "vae_scale_factor", 1)
        return self.shape[1] * factor, self.shape[2] * factor

    def _decode_latents(self, z: Tensor) -> Tensor:
        vae: Any = self._vae
        if self.kind == "FluxPipeline":
            z = self.pipeline._unpack_latents(z, *self.size, self.pipeline.vae_scale_factor)
        z = z / vae.config.scaling_factor
        if self.kind == "StableDiffusionXLPipeline":
            if vae.config.get("latents_mean") and vae.config.get("latents_std"):
                mean, std = (z.new_tensor(vae.config[name]).view(-1, 1, 1) for name in ("latents_mean", "latents_std"))
                z = z * std + mean
            if vae.dtype == torch.float16 and vae.config.force_upcast:  # this decoder overflows in float16
                with torch.autocast(z.device.type, torch.bfloat16):
                    return vae.decode(z).sample
        return vae.decode((z + (vae.config.get("shift_factor") or 0)).to(vae.dtype)).sample

    def _predict(self, x: Tensor, timestep: float) -> Tensor:
        def predict(part: Tensor) -> Tensor:
            state = torch.cat([part] * self.passes).to(self._dtype)
            # A tensor: UNet2DModel would cut a Python float down to a whole number.
            timesteps = torch.full((len(state),), timestep, device=x.device)
            arguments = {**_repeated(self._arguments, self.passes, len(part)), self._state_name: state}
            output = self._network(**arguments, timestep=timesteps)[0].to(x.dtype)
            output = output[:, : part.shape[1]]  # a learned variance comes after the prediction
            if self.passes == 1:
                return output
            plain, prompted = output.chunk(2)
            return plain + self._guidance * (prompted - plain)

        return torch.cat(list(self._calls.map(predict, x)))

    def _read_prediction(self) -> str:
        scheduler = self.pipeline.scheduler
        if type(scheduler).__name__ == "FlowMatchEulerDiscreteScheduler":
            return "flow"
        prediction = scheduler.config.get("prediction_type", "epsilon")
        is_distilled = self._network.config.get("time_cond_proj_dim") or "LCM" in type(scheduler).__name__
        if prediction not in _PREDICTIONS or not hasattr(scheduler, "alphas_cumprod") or is_distilled:
            raise CutawayError(
                f"A pipeline with a {type(scheduler).__name__} that predicts {prediction} is not supported. GLASS "
                "needs a denoiser that is not distilled, with a DDPM-style or FlowMatchEulerDiscrete scheduler."
            )
        return prediction

    def _check_options(self, options: Mapping[str, Any]) -> dict[str, Any]:
        given = {name: value for name, value in options.items() if value is not None}
        taken = [name for name in signature(self.pipeline.__call__).parameters if name in _OPTIONS]
        for name in given:
            if name not in taken:
                advice = suggest(name, taken) if taken else "It is unconditional, so leave that out."
                raise CutawayError(f"A {self.kind} takes no {name} here. {advice}")
        if taken and "prompt" not in given and "prompt_embeds" not in given:
            raise CutawayError(f"A {self.kind} needs a prompt. Say what to draw.")
        if not isinstance(given.get("prompt", ""), str) or len(given.get("prompt_embeds", [0])) != 1:
            raise CutawayError("Give one prompt at a time, and set samples for more images of it.")
        return given

    def _require_honoured(self) -> None:
        """Refuse an option that the pipeline took and then made no use of."""
        given, is_flux = self._options, self.kind == "FluxPipeline"
        negative = "FLUX takes its guidance as an input" if is_flux else "guidance_scale is 1 or less"
        unused = {name: negative for name in given if name.startswith("negative_") and len(given[name])}
        unused = unused if self.passes == 1 else {}
        if is_flux and given.get("guidance_scale") and self._arguments.get("guidance") is None:
            unused["guidance_scale"] = "this model has no input for it"
        if "prompt" not in given and "negative_prompt" not in given:
            unused |= {name: "no text is encoded" for name in ("clip_skip", "max_sequence_length") if name in given}
        for name, reason in unused.items():
            raise CutawayError(f"This {self.kind} would ignore {name}, since {reason}. Leave it out.")
        for side, made in zip(("height", "width"), self.size, strict=True):
            if given.get(side, made) != made:
                raise CutawayError(f"This {self.kind} cannot make a {side} of {given[side]}. Choose {made}.")

    def _first_call(self, calls: int) -> dict[str, Any]:
        found: dict[str, Any] = {}

        def keep(_module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
            found.update(zip(("sample", "timestep"), args, strict=False), **kwargs)
            raise _Stop

        bars = getattr(self.pipeline, "_progress_bar_config", {})
        self.pipeline.set_progress_bar_config(disable=True)
        steps = calls if self.prediction == "flow" else 4  # PNDM takes no fewer
        try:
            with self._network.register_forward_pre_hook(keep, with_kwargs=True), suppress(_Stop):
                self.pipeline(num_inference_steps=steps, generator=Generator(), **self._options)
        except Exception as error:
            raise CutawayError(
                f"The {self.kind} could not start ({first_line(error)}). Check that it runs by itself with the "
                "same prompt and options."
            ) from error
        finally:
            self.pipeline.set_progress_bar_config(**bars)
        return found


def _repeated(arguments: Mapping[str, Any], rows: int, times: int) -> dict[str, Any]:
    """The conditioning of one image, for a batch of them."""

    def repeat(name: str, value: Any) -> Any:
        if isinstance(value, Mapping):
            return _repeated(value, rows, times)
        is_batched = isinstance(value, Tensor) and value.shape[:1] == (rows,) and name not in _SHARED_BY_THE_BATCH
        return value.repeat_interleave(times, 0) if is_batched else value

    return {name: repeat(name, value) for name, value in arguments.items()}
