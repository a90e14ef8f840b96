"""Runs as one zip file that another lab imports, with their names, notes, inputs and the runs that they used."""

import filecmp
import re
import shutil
import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Annotated
from zipfile import BadZipFile, ZipFile, ZipInfo

from pydantic import BaseModel, Field, ValidationError

from cutaway.engine.context import visitor_limits
from cutaway.engine.errors import CutawayError, first_line, listing
from cutaway.engine.lab.access.sharing import lineage, references_in
from cutaway.engine.lab.core.result import Result
from cutaway.engine.lab.store.history import MOST_NAME, MOST_NOTE, is_own
from cutaway.engine.lab.store.inputs import claim, digest_of, find_input
from cutaway.engine.lab.store.labels import change_label, new_label, read_label, write_label
from cutaway.engine.lab.store.records import RUN_ID
from cutaway.engine.lab.store.runs import RECORDED, TEMPORARY, flush, load, read_run, staging
from cutaway.engine.paths import disk_errors, home, home_folder
from cutaway.engine.references import WITHHELD, is_hub_id

FORMAT = 1
MOST_GB = 5.0
_MOST_FILES = 20_000
_MOST_SWELLING = 50  # bundles are written unpacked, so only a hostile one swells this much
_SMALL_BYTES = 20_000_000
_PART = r"(?!\.\.?(/|$))[^/\\:\x00-\x1f]{1,200}"
_MEMBER = re.compile(rf"bundle\.json|runs/{RUN_ID.pattern}(/{_PART}){{1,8}}|inputs/[0-9a-f]{{24}}/{_PART}")


class _Label(BaseModel):
    name: Annotated[str, Field(max_length=MOST_NAME)] = ""
    note: Annotated[str, Field(max_length=MOST_NOTE)] = ""
    pinned: bool = False


class _Version(BaseModel):
    format: int


class _Manifest(_Version):
    runs: dict[str, _Label]  # those asked for come first
    files: list[str]


def write_bundle(results: Sequence[Result], target: Path | IO[bytes], *, all_columns: bool = False) -> list[str]:
    """Returns the references that stay behind, such as paths on this machine.

    Without `all_columns`, so do the user's columns that tables carry, and any upload with a column that was not used.
    """
    used, inputs = lineage(results)
    runs = {result.id: result for result in (*results, *used)}
    files: dict[str, Path | bytes] = {}
    read = [table for result in runs.values() for table in result.details.get("inputs", ())]
    withheld = set() if all_columns else {table["source"] for table in read if table["unused"]}
    for result in runs.values():
        if missing := result.missing_parts():
            raise CutawayError(f"Run {result.id} is damaged: it lacks {listing(missing)}. Run it again.")
        for path in sorted(result.folder.rglob("*")):
            if path.is_file():
                files[f"runs/{result.id}/{path.relative_to(result.folder).as_posix()}"] = path
        for table in () if all_columns else result.details.get("carried", ()):
            files[f"runs/{result.id}/tables/{table}.parquet"] = result.without_carried(table).to_parquet(index=False)
    for digest in sorted(each for each in inputs if f"input:{each}" not in withheld):
        with suppress(CutawayError):
            path = find_input(digest)
            files[f"inputs/{digest}/{path.name}"] = path
    labels = {name: _Label(**read_label(name).model_dump()) for name in runs}
    with ZipFile(target, "w", strict_timestamps=False) as archive:
        archive.writestr("bundle.json", _Manifest(format=FORMAT, runs=labels, files=list(files)).model_dump_json())
        for name, content in files.items():
            archive.writestr(name, content) if isinstance(content, bytes) else archive.write(content, name)
    behind = {each for result in runs.values() for each in _left_behind(result)}
    return sorted(
        behind
        | {
            f"{table['file']}, which has unused columns"
            for table in read
            if table["source"] in withheld - behind and table["source"].startswith("input:")
        }
    )


def import_bundle(source: str | Path | IO[bytes], *, most_gb: float = MOST_GB) -> list[Result]:
    """Add a bundle's runs to the history. All of it is checked before any of it is stored."""
    if visitor_limits():
        raise CutawayError("A demo imports no bundles. Import it into a Cutaway of your own.")
    with disk_errors(), staging() as draft:
        manifest = _unpack(Path(source).expanduser() if isinstance(source, str) else source, draft, most_gb)
        inputs = list((draft / "inputs").glob("*"))
        for folder in inputs:
            if [digest_of(file.name, file.read_bytes()) for file in folder.iterdir()] != [folder.name]:
                raise CutawayError(f"The bundle's input {folder.name} has been changed. Export the bundle again.")
        new = [name for name in manifest.runs if _is_new(draft / "runs" / name)]
        flush(draft)
        for folder in inputs:
            claim(folder.name)
            if not (home_folder("inputs") / folder.name).exists():
                folder.rename(home() / "inputs" / folder.name)
        for name in reversed(manifest.runs):  # what a run stands on comes before it
            if name in new:
                write_label(name, new_label(imported=True, **manifest.runs[name].model_dump()))
                (draft / "runs" / name).rename(home_folder("runs") / name)
            elif read_label(name).trashed:
                change_label(name, trashed=None)
    return [load(name) for name in manifest.runs]


def _unpack(source: Path | IO[bytes], draft: Path, most_gb: float) -> _Manifest:
    if isinstance(source, Path) and not source.is_file():
        raise CutawayError(f"There is no file {str(source)!r}. Name the .zip that `cutaway export` wrote.")
    try:
        with ZipFile(source) as archive:
            members = [each for each in archive.infolist() if not each.is_dir() and not _is_litter(each.filename)]
            _check_members(members, most_gb, draft)
            manifest = _read_manifest(archive, {each.filename for each in members})
            for member in members:
                (draft / member.filename).parent.mkdir(parents=True, exist_ok=True)
                with archive.open(member) as packed, (draft / member.filename).open("xb") as unpacked:
                    shutil.copyfileobj(packed, unpacked)  # stops at the size declared; a link becomes a plain file
    except (BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, FileExistsError, NotADirectoryError) as error:
        reason = "it names a file twice" if isinstance(error, OSError) else first_line(error)
        raise CutawayError(f"That is no Cutaway bundle, or it is damaged ({reason}). Export it again.") from error
    return manifest


def _check_members(members: list[ZipInfo], most_gb: float, draft: Path) -> None:
    if not any(each.filename == "bundle.json" for each in members):
        raise CutawayError("That zip file has no bundle.json. Make a bundle with `cutaway export ID --to FILE.zip`.")
    if strays := [each.filename for each in members if not _MEMBER.fullmatch(each.filename)]:
        raise CutawayError(f"The bundle has a path outside its runs and inputs ({strays[0][:80]!r}). It was refused.")
    size, packed = sum(each.file_size for each in members), sum(each.compress_size for each in members)
    if size > most_gb * 1e9 or len(members) > _MOST_FILES:
        raise CutawayError(
            f"The bundle unpacks to {size / 1e9:,.2f} GB in {len(members):,} files, and the limit is {most_gb:g} GB "
            f"in {_MOST_FILES:,}. Export fewer runs, or import it with a higher --most-gb."
        )
    if size > max(_SMALL_BYTES, packed * _MOST_SWELLING):
        raise CutawayError(f"The bundle unpacks to over {_MOST_SWELLING} times its size. It was refused.")
    if size > shutil.disk_usage(draft).free:
        raise CutawayError(f"The bundle needs {size / 1e9:,.2f} GB, more than the disk has free. Free some first.")


def _read_manifest(archive: ZipFile, present: set[str]) -> _Manifest:
    with archive.open("bundle.json") as file:
        text = file.read(_SMALL_BYTES)
    try:
        if _Version.model_validate_json(text).format > FORMAT:
            raise CutawayError("The bundle was made by a newer Cutaway. Upgrade to import it.")
        manifest = _Manifest.model_validate_json(text)
    except ValidationError:
        raise CutawayError("The bundle's bundle.json is damaged. Export it again.") from None
    packed_runs = {name.split("/")[1] for name in present if name.startswith("runs/")}
    if odd := (set(manifest.files) ^ (present - {"bundle.json"})) | (packed_runs ^ manifest.runs.keys()):
        raise CutawayError(f"The bundle does not hold what it lists ({listing(sorted(odd), 3)}). Export it again.")
    return manifest


def _is_new(folder: Path) -> bool:
    name = folder.name
    if missing := read_run(folder).missing_parts():
        raise CutawayError(f"The bundle's run {name} lacks {listing(missing)}. Export it again.")
    if (RECORDED / name).is_dir():
        return False
    if not (here := home() / "runs" / name).exists():
        if not (home() / TEMPORARY / name).exists():
            return True
    elif is_own(name) and filecmp.cmpfiles(here, folder, ["run.json"], shallow=False)[0]:
        return False
    raise CutawayError(f"This lab already has another run with the id {name}. Nothing was imported.")


def _is_litter(name: str) -> bool:
    """What macOS adds to a folder that is zipped again."""
    return name.startswith("__MACOSX/") or name.rpartition("/")[2] == ".DS_Store"


def _left_behind(result: Result) -> list[str]:
    def is_included(reference: str) -> bool:
        try:
            if reference.startswith("input:"):
                return bool(find_input(reference.removeprefix("input:")))
            if reference.startswith("run:"):
                return bool(load(reference.partition("/")[0]))
        except CutawayError:
            return False
        return is_hub_id(reference) or reference == WITHHELD  # an example's name reads as a hub id

    return [each for each in references_in(result.experiment, result.settings) if not is_included(each)]
