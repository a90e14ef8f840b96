"""GLASS Flows: random transitions of a flow or diffusion model, sampled by an ODE."""

from typing import TYPE_CHECKING

from cutaway.engine.lazy import lazy_exports

if TYPE_CHECKING:
    from cutaway.engine.methods.glass.pipelines import PipelineDenoiser, generate
    from cutaway.engine.methods.glass.rewards import Reward, class_reward, colour_reward, estimate_value
    from cutaway.engine.methods.glass.sampler import Sampler, from_velocity
    from cutaway.engine.methods.glass.steering import Search, best_of, guided, steer
    from cutaway.engine.methods.glass.steps import Denoiser, transition_kernel
else:
    __getattr__, __dir__ = lazy_exports(__name__)

__all__ = [
    "Denoiser",
    "PipelineDenoiser",
    "Reward",
    "Sampler",
    "Search",
    "best_of",
    "class_reward",
    "colour_reward",
    "estimate_value",
    "from_velocity",
    "generate",
    "guided",
    "steer",
    "transition_kernel",
]
