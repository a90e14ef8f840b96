"""GLASS Flows: random transitions of a flow or diffusion model, sampled by an ODE."""

from typing import TYPE_CHECKING

from cutaway.engine.lazy import lazy_exports

if TYPE_CHECKING:
    from cutaway.engine.methods.glass.classifier import class_reward
    from cutaway.engine.methods.glass.lab.drop_in import generate
    from cutaway.engine.methods.glass.lab.sampler import Sampler, from_velocity
    from cutaway.engine.methods.glass.lab.steering import steer
    from cutaway.engine.methods.glass.pipelines import PipelineDenoiser
    from cutaway.engine.methods.glass.rewards import colour_reward
else:
    __getattr__, __dir__ = lazy_exports(__name__)

__all__ = ["PipelineDenoiser", "Sampler", "class_reward", "colour_reward", "from_velocity", "generate", "steer"]
