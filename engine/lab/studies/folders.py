"""Finds each claim's data in a folder."""

import io
from pathlib import Path

from cutaway.engine.lab.catalog import find_experiment, methods
from cutaway.engine.lab.errors import CutawayError, listing
from cutaway.engine.lab.experiment import Method
from cutaway.engine.lab.uploads import save_input


def open_folder(name: str) -> Path:
    folder = Path(name).expanduser()
    if not name.strip() or not folder.is_dir():
        raise CutawayError(
            f"There is no folder {name[:200]!r}. The scorecard's data is a folder of files named after the methods."
        )
    if not any(_has_public(method, folder) or _named(method, folder) for method in methods().values()):
        raise CutawayError(
            f"{folder} holds nothing for any claim. Name each file after its method, such as graphshield.csv, "
            "or after its method and setting, such as minpv.numerator.csv."
        )
    return folder


def data_for(method: Method, folder: Path) -> dict[str, str]:
    """The settings that this folder fills: from files named after the method, or else from the public sets."""
    if named := _named(method, folder):
        if several := [paths for paths in named.values() if len(paths) > 1]:
            raise CutawayError(f"Several files could be meant: {listing(p.name for p in several[0])}. Keep one.")
        return {setting: str(paths[0]) for setting, paths in named.items()}
    if not _has_public(method, folder):
        return {}
    return {
        setting: str(folder / files) if isinstance(files, str) else _joined([folder / name for name in files])
        for setting, files in method.claim.public.items()
    }


def _named(method: Method, folder: Path) -> dict[str, list[Path]]:
    references = find_experiment(method.claim.experiment).references()
    found: dict[str, list[Path]] = {}
    for path in sorted(folder.iterdir()):
        first, _, rest = (path.name if path.is_dir() else path.stem).casefold().partition(".")
        if first == method.name and (setting := rest or "data") in references:
            found.setdefault(setting, []).append(path)
    return found


def _has_public(method: Method, folder: Path) -> bool:
    names = [name for files in method.claim.public.values() for name in ([files] if isinstance(files, str) else files)]
    return bool(names) and all((folder / name).exists() for name in names)


def _joined(files: list[Path]) -> str:
    import pandas as pd

    content = io.BytesIO()
    try:
        parts = [pd.read_csv(file, dtype=str, keep_default_na=False) for file in files]
    except ValueError as error:
        raise CutawayError(f"{listing(files)} are not as published ({error}). Download them again.") from error
    pd.concat(parts).to_parquet(content, index=False)
    return save_input(f"{files[0].parent.name}.parquet", content.getvalue())
