"""`cutaway doctor`: what this machine has."""

import shutil
from typing import Any

from huggingface_hub import constants, scan_cache_dir
from huggingface_hub.errors import CacheNotFound
from rich.filesize import decimal

from cutaway.engine.inputs.checkpoints import read_checkpoint
from cutaway.engine.lab import versions
from cutaway.engine.models.devices import choose_device, describe_device, free_memory
from cutaway.engine.paths import home_folder


def examine(model: str | None = None) -> dict[str, Any]:
    device, folder = choose_device(), home_folder()
    try:
        repos = sorted(scan_cache_dir().repos, key=lambda repo: repo.repo_id)
    except CacheNotFound:
        repos = []
    report: dict[str, Any] = {
        "device": describe_device(device),
        "free memory": decimal(free_memory(device)),
        "home folder": str(folder),
        "free disk": decimal(shutil.disk_usage(folder).free),
        "runs": len(list(home_folder("runs").iterdir())),
        "versions": versions(),
        "model cache": str(constants.HF_HUB_CACHE),
        "cached models": {repo.repo_id: decimal(repo.size_on_disk) for repo in repos if repo.repo_type == "model"},
    }
    if model:
        from cutaway.engine.models.loading import estimate

        found = read_checkpoint(model)
        is_language_model = not found or found.is_language_model
        report[model] = (
            f"{estimate(model)}. {found.suits if found else ''}".strip() if is_language_model else str(found)
        )
    return report


def print_report(report: dict[str, Any]) -> None:
    for name, value in report.items():
        if isinstance(value, dict):
            print(f"{name}:" + ("".join(f"\n  {key} {item}" for key, item in value.items()) or " none"))
        else:
            print(f"{name}: {value}")
