"""The paths on offer for one problem: the learned one, the fixed ones, and the drawn one."""

from dataclasses import dataclass

from cutaway.engine.methods.minpv.kumaraswamy import Kumaraswamy, learn_path
from cutaway.engine.methods.minpv.lab.settings import TrainingSettings
from cutaway.engine.methods.minpv.paths import FIXED, Bridge, Path, drawn_for
from cutaway.engine.methods.minpv.problem import Problem


@dataclass(frozen=True)
class Routes:
    bridge: Bridge
    history: list[Kumaraswamy]  # the learned path after each step of its fit
    paths: dict[str, Path]

    @classmethod
    def plan(cls, problem: Problem, settings: TrainingSettings) -> "Routes":
        scaled = problem.scaling(problem.x0), problem.scaling(problem.x1)
        bridge = Bridge.between(*scaled, settings.noise, settings.blur)
        history = learn_path(bridge, settings.components, settings.constraint)
        paths: dict[str, Path] = {"learned": history[-1], **FIXED}
        if settings.path == "drawn":
            paths["drawn"] = drawn_for(bridge, settings.knots, settings.constraint)
        return cls(bridge, history, paths)

    def variances(self) -> dict[str, float]:
        return {name: self.bridge.variance(path) for name, path in self.paths.items()}
