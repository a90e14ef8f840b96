"""What a run stands on. Sharing, expiry, the trash and bundles all follow these references, and no others."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from cutaway.engine.lab.core.registry import find_experiment, is_known, is_study
from cutaway.engine.paths import home


def references_in(experiment: str, settings: Mapping[str, Any], kind: str | None = None) -> Iterator[str]:
    """The settings that point at something, or at one kind of thing. A prompt that reads like one is not among them."""
    names: Iterable[str] = settings
    if is_known(experiment):
        names = [name for name, each in find_experiment(experiment).references().items() if kind in (None, each.kind)]
    for value in map(settings.get, names):
        yield from (item for item in (value if isinstance(value, list) else [value]) if isinstance(item, str))


def points_of(experiment: str, details: Mapping[str, Any], key: str = "runs") -> list[str]:
    """The runs of a sweep or a scorecard: all of them, or with the key "made" those that it did not find stored."""
    listed = details.get(key, details.get("runs")) if is_study(experiment) else None
    return list(map(str, listed)) if isinstance(listed, list) else []


def direct_uses(experiment: str, settings: Mapping[str, Any], details: Mapping[str, Any]) -> list[str]:
    """Each stored thing that a run needs, as `run:ID` or `input:HASH`."""
    found = [f"run:{run_id}" for run_id in points_of(experiment, details)]
    found += filter(None, map(_stored_name, references_in(experiment, settings)))
    if experiment == "sweep":  # its points may not exist yet
        inner, grid = str(settings.get("experiment")), settings.get("grid")
        plans = [settings.get("fixed"), grid] if not is_study(inner) else []
        found += [name for plan in plans if isinstance(plan, dict) for name in direct_uses(inner, plan, {})]
    return list(dict.fromkeys(found))


def reached(starts: Iterable[str], uses: Callable[[str], Iterable[str]]) -> list[str]:
    """These references, then all that they use in turn."""
    found = list(dict.fromkeys(starts))
    seen = set(found)
    for reference in found:
        for used in uses(reference):
            if used not in seen:
                seen.add(used)
                found.append(used)
    return found


def named(references: Iterable[str], kind: str) -> list[str]:
    """The ids of the runs among them, or the hashes of the inputs."""
    return [each.removeprefix(f"{kind}:") for each in references if each.startswith(f"{kind}:")]


def _stored_name(reference: str) -> str | None:
    if reference.startswith(("run:", "input:")):
        return reference.partition("/")[0]
    if reference.startswith(str(home())):  # a path into the store, such as `Result.artifact_path()` gives
        match Path(reference).parts[len(home().parts) :]:
            case ("runs", run_id, *_) | ("cache", "probes", run_id, *_):
                return f"run:{run_id}"
            case ("inputs", digest, *_):
                return f"input:{digest}"
    return None
