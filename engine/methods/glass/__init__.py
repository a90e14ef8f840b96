"""GLASS Flows: random transitions of a flow or diffusion model, sampled by an ODE."""

from typing import TYPE_CHECKING

from cutaway.engine.lab.lazy import lazy_names

if TYPE_CHECKING:
    from cutaway.engine.methods.glass.classifier import class_reward
    from cutaway.engine.methods.glass.drop_in import generate
    from cutaway.engine.methods.glass.pipelines import PipelineDenoiser
    from cutaway.engine.methods.glass.rewards import colour_reward
    from cutaway.engine.methods.glass.sampler import Sampler, from_velocity
    from cutaway.engine.methods.glass.steering import steer

__all__ = ["PipelineDenoiser", "Sampler", "class_reward", "colour_reward", "from_velocity", "generate", "steer"]
__getattr__ = lazy_names(
    __name__,
    PipelineDenoiser="pipelines",
    Sampler="sampler",
    class_reward="classifier",
    colour_reward="rewards",
    from_velocity="sampler",
    generate="drop_in",
    steer="steering",
)
