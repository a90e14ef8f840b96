"""Runs as one zip file that another lab imports, with their names, notes, inputs and the runs that they used."""

import filecmp
import re
import shutil
import zlib
from pathlib import Path
from typing import IO, Annotated
from zipfile import BadZipFile, ZipFile, ZipInfo

from pydantic import BaseModel, Field, ValidationError

from cutaway.engine.context import visitor_limits
from cutaway.engine.errors import CutawayError, first_line, listing
from cutaway.engine.lab.core.result import Result
from cutaway.engine.lab.export.contents import Contents
from cutaway.engine.lab.store.cleanup import restore
from cutaway.engine.lab.store.history import MOST_NAME, MOST_NOTE, is_own
from cutaway.engine.lab.store.inputs import claim, digest_of, is_whole
from cutaway.engine.lab.store.labels import change_label, new_label, read_label, write_label
from cutaway.engine.lab.store.records import RUN_ID, TEMPORARY
from cutaway.engine.lab.store.runs import RECORDED, flush, load, read_run, staging
from cutaway.engine.paths import disk_errors, home, home_folder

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
    partial: bool = False


class _Version(BaseModel):
    format: int


class _Manifest(_Version):
    runs: dict[str, _Label]  # those asked for come first
    files: list[str]


def write_bundle(contents: Contents, target: Path | IO[bytes]) -> None:
    files: dict[str, Path | bytes] = {}
    labels = {}
    for result in (*contents.whole, *contents.partial):
        result.require_whole()
        folder, label = f"runs/{result.id}", read_label(result.id)
        for path in sorted(result.folder.rglob("*")):
            if path.is_file():
                files[f"{folder}/{path.relative_to(result.folder).as_posix()}"] = path
        if result in contents.partial:
            label = label.model_copy(update={"partial": True})
            tables = {name: result.without_carried(name).head(0) for name in result.tables}
        else:
            carrying = () if contents.all_columns else result.details.get("carried", ())
            tables = {name: result.without_carried(name) for name in carrying}
        files |= {f"{folder}/tables/{name}.parquet": table.to_parquet(index=False) for name, table in tables.items()}
        labels[result.id] = _Label(**label.model_dump())
    files |= {f"inputs/{digest}/{path.name}": path for digest, path in contents.inputs.items()}
    with ZipFile(target, "w", strict_timestamps=False) as archive:
        archive.writestr("bundle.json", _Manifest(format=FORMAT, runs=labels, files=list(files)).model_dump_json())
        for name, content in files.items():
            archive.writestr(name, content) if isinstance(content, bytes) else archive.write(content, name)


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
            for file in folder.iterdir():
                if not is_whole(here := home_folder("inputs", folder.name) / file.name):
                    file.replace(here)
        for name in reversed(manifest.runs):  # what a run stands on comes before it
            if name in new:
                write_label(name, new_label(imported=True, **manifest.runs[name].model_dump()))
                (draft / "runs" / name).rename(home_folder("runs") / name)
            elif is_own(name):
                _complete(draft / "runs" / name, is_partial=manifest.runs[name].partial)
                restore([name])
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
    if read_run(folder).damage():
        raise CutawayError(f"The bundle's run {name} lacks all or part of a file. Export it again.")
    if (RECORDED / name).is_dir():
        return False
    if not (here := home() / "runs" / name).exists():
        if not (home() / TEMPORARY / name).exists():
            return True
    elif is_own(name) and filecmp.cmpfiles(here, folder, ["run.json"], shallow=False)[0]:
        return False
    raise CutawayError(f"This lab already has another run with the id {name}. Nothing was imported.")


def _complete(folder: Path, *, is_partial: bool) -> None:
    """A whole copy of a run mends the one here, if that is damaged or came without its rows."""
    here = home() / "runs" / folder.name
    if not is_partial and (read_label(folder.name).partial or read_run(here).damage()):
        shutil.copytree(folder, here, dirs_exist_ok=True)
        change_label(folder.name, partial=False)


def _is_litter(name: str) -> bool:
    """What macOS adds to a folder that is zipped again."""
    return name.startswith("__MACOSX/") or name.rpartition("/")[2] == ".DS_Store"
