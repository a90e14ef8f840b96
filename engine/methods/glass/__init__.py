"""GLASS Flows: random transitions of a flow or diffusion model, sampled by an ODE."""

from typing import TYPE_CHECKING

from cutaway.engine.lab.lazy import lazy_names

if TYPE_CHECKING:
    from cutaway.engine.methods.glass.classifier import class_reward
    from cutaway.engine.methods.glass.drop_in import generate
    from cutaway.engine.methods.glass.mixture import Mixture
    from cutaway.engine.methods.glass.pipelines import PipelineDenoiser
    from cutaway.engine.methods.glass.rewards import colour_reward
    from cutaway.engine.methods.glass.sampler import Counted, Sampler, from_velocity
    from cutaway.engine.methods.glass.steering import best_of, guided, steer

__all__ = [
    "Counted",
    "Mixture",
    "PipelineDenoiser",
    "Sampler",
    "best_of",
    "class_reward",
    "colour_reward",
    "from_velocity",
    "generate",
    "guided",
    "steer",
]
__getattr__ = lazy_names(
    __name__,
    Counted="sampler",
    Mixture="mixture",
    PipelineDenoiser="pipelines",
    Sampler="sampler",
    best_of="steering",
    class_reward="classifier",
    colour_reward="rewards",
    from_velocity="sampler",
    generate="drop_in",
    guided="steering",
    steer="steering",
)
