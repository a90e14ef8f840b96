"""What the home page says, and the order in which it offers the methods."""

import tomllib
from dataclasses import dataclass
from functools import cache

from cutaway.engine.lab.core.experiment import Method
from cutaway.engine.lab.core.registry import built_in_methods, methods
from cutaway.engine.paths import ASSETS


@dataclass(frozen=True)
class Overview:
    tagline: str
    introduction: str
    scorecard: str
    flagships: list[Method]
    groups: dict[str, str]  # each heading of the navigation, with the question that its methods answer

    def others(self) -> dict[str, list[Method]]:
        """The methods that are not flagships, by their group's question."""
        found: dict[str, list[Method]] = {question: [] for question in self.groups.values()}
        for method in methods().values():
            if method not in self.flagships:
                found.setdefault(self.groups.get(method.group, method.group), []).append(method)
        return {question: listed for question, listed in found.items() if listed}


@cache
def overview() -> Overview:
    words = tomllib.loads((ASSETS / "home.toml").read_text(encoding="utf-8"))
    words["tagline"] = words["tagline"].format(count=len(built_in_methods()))
    words["flagships"] = [methods()[name] for name in words["flagships"]]
    return Overview(**words)
