"""Outputs to check: read from a user's file, or produced by a model, which may be a tiny one trained here."""

import io
import os
import re
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, Literal
from unicodedata import normalize

import numpy as np
import pandas as pd
import torch

from cutaway.engine.errors import CutawayError, listing
from cutaway.engine.inputs.formats.arrays import is_array_file, read_arrays
from cutaway.engine.inputs.formats.records import parse_json
from cutaway.engine.inputs.formats.tables import Source
from cutaway.engine.inputs.schema import plain_name
from cutaway.engine.inputs.table import Table, read_table
from cutaway.engine.methods.ellipse import Block, Outputs, read_responses, sign, token_names
from cutaway.engine.methods.ellipse.lab.settings import LOGPROBS
from cutaway.engine.models.batching import Batcher, token_bytes
from cutaway.engine.models.language_model import LanguageModel
from cutaway.engine.models.loading import load_language_model
from cutaway.engine.progress import SILENT, Progress
from cutaway.engine.references import locate
from cutaway.engine.training.tiny_models import new_language_model, train_language_model, train_tokenizer

_FRAMING = re.compile(r"(?m)^(data: ?(\[DONE\])?|(event|id|retry|):.*)")  # of server-sent events
_WINDOW = 32
_VOCABULARY = 800


def read_outputs(source: str | os.PathLike[str]) -> Outputs:
    """From an array, a table with a row per output or per token, or a server's JSON."""
    path = locate(source)
    if is_array_file(source):
        return _from_arrays(read_arrays(source), path.name)
    file = Source(source, LOGPROBS)
    if text := "".join(file.lines()) if file.is_text() else "":
        if re.match(r"\s*((data|event|id|retry|):|[\[{])", text) and (outputs := _from_json(text, path.name)):
            return outputs
        if (matrix := _plain_matrix(text)) is not None:
            file.require_shape(*matrix.shape)
            return Outputs.from_array(matrix, path.name)
    table = read_table(source, LOGPROBS)
    if table.has("token_id") and not table.has("value"):
        raise CutawayError(f"{table.name} has token ids and no values. Add a column named logprob or logit.")
    outputs = _from_long(table) if table.has("value") else _from_wide(table)
    outputs.notes += table.notes
    return outputs


def read_exchanges(source: str | os.PathLike[str]) -> list[Any]:
    """From JSON Lines or a JSON list. A response may be the text of a stream, as it came."""
    file = Source(source)
    if not file.is_text():
        raise CutawayError(f'{file.name} is not text. Save JSON Lines of {{"request": …, "response": …}}.')
    found = list(parse_json("".join(file.lines()), file.name))
    exchanges = found[0] if len(found) == 1 and isinstance(found[0], list) else found
    if not exchanges:
        raise CutawayError(f"{file.name} holds no exchanges. Check that it is the right file.")
    file.require_shape(len(exchanges))
    for number, each in enumerate(exchanges, 1):
        if isinstance(each, dict) and isinstance(text := each.get("response"), str):
            each["response"] = list(parse_json(re.sub(_FRAMING, "", text), f"Response {number:,} of {file.name}"))
    return exchanges


def _from_arrays(arrays: dict[str, np.ndarray], name: str) -> Outputs:
    ids = next((array for key, array in arrays.items() if plain_name(key) in LOGPROBS.roles["token_id"]), None)
    found = {key: array for key, array in arrays.items() if array is not ids and array.dtype.kind == "f"}
    named = [
        array
        for wanted in LOGPROBS.roles["value"]
        for key, array in found.items()
        if plain_name(key) == wanted.rstrip("?")
    ]
    if not found:
        raise CutawayError(f"{name} holds only whole numbers, such as token ids. Save logprobs or logits.")
    if len(found) > 1 and not named:
        raise CutawayError(f"{name} holds several arrays ({listing(found)}). Call the one to check `logprobs`.")
    values = (named or list(found.values()))[0]
    if ids is not None and (not ids.ndim or ids.shape not in (values.shape, values.shape[-1:])):
        raise CutawayError(f"{name} has values of shape {values.shape} and token ids of {ids.shape}. Make them agree.")
    return Outputs.from_array(values, name, ids)


def _plain_matrix(text: str) -> np.ndarray | None:
    """Bare numbers, as NumPy and pandas write them. The table reader is slow over 50,000 columns."""
    first, _, rest = text.lstrip().partition("\n")
    separator = next((mark for mark in "\t;," if mark in first), None)
    cells = [normalize("NFKC", cell).strip() for cell in first.split(separator)]
    has_index = bool(cells) and cells[0] == ""
    has_header = cells[has_index:] == [str(n) for n in range(len(cells) - has_index)]
    has_floats = re.search("[.eE]", first)
    if len(cells) < 3 or not (body := rest if has_header else text).strip() or not (has_header or has_floats):
        return None
    try:
        matrix = np.loadtxt(io.StringIO(body), delimiter=separator, ndmin=2)
    except ValueError:
        return None
    if matrix.shape[1] != len(cells):
        return None
    is_header = np.array_equal(matrix[0], np.arange(len(cells)))  # as a spreadsheet saves one: 0.0, 1.0, …
    return matrix[int(is_header) :, int(has_index) :]


def _from_long(table: Table) -> Outputs:
    """A row for each token of each output. A column of lists, one for each output, is taken too."""
    frame, column = table.frame, table.columns("value")[0]
    if str(frame[column].iloc[0]).startswith("["):
        return _from_lists(table, frame[column])
    values = _numbers(table, [column])[:, 0]
    id_column, name_column, output = map(table.column, ("token_id", "token", "output"))
    ids = None
    if id_column or not name_column:
        places = frame.groupby(output, dropna=False).cumcount().to_numpy() if output else np.arange(len(frame))
        ids = _numbers(table, [id_column])[:, 0] if id_column else places
        ids = ids.astype(np.int64) if (np.abs(ids) < 2**31).all() and (ids == ids.round()).all() else ids
    groups = frame.groupby(output, sort=False, dropna=False).indices if output else {"1": np.arange(len(frame))}
    ordered = sorted(groups.items(), key=lambda group: group[1][0])
    blocks: list[Block] = []
    for number, (_, rows) in enumerate(ordered):
        names = frame[name_column].iloc[rows].astype(str).tolist() if ids is None else None
        blocks += Block.checked(
            np.array([number]), values[rows][None], table.name, None if ids is None else ids[rows], names
        )
    return Outputs(table.name, blocks, {"id": [str(label) for label, _ in ordered]} if output else {})


def _from_lists(table: Table, cells: pd.Series) -> Outputs:
    try:
        values = np.array([cell.strip("[] ").replace('"', "").split(",") for cell in cells], float)
    except ValueError:
        raise CutawayError(
            f"The lists in column {cells.name!r} of {table.name} differ in length or hold something other than "
            "numbers. Give every output a value for each token."
        ) from None
    return _with_ids(Outputs.from_array(values, table.name), table)


def _from_wide(table: Table) -> Outputs:
    """A row for each output. Numbered columns are token ids; others are taken in order."""
    table.columns("output"), table.columns("token")
    columns = [name for name in table.unused if plain_name(name) not in ("text", "prompt")]
    ids = None
    if len(numbered := [name for name in columns if re.fullmatch(r"[0-9]{1,9}", name)]) > len(columns) / 2:
        columns, ids = numbered, np.array([int(name) for name in numbered])
        ids = None if np.array_equal(ids, np.arange(len(ids))) else ids
    table.use("values", columns)
    return _with_ids(Outputs.from_array(_numbers(table, columns), table.name, ids), table)


def _with_ids(outputs: Outputs, table: Table) -> Outputs:
    if column := table.column("output"):
        outputs.columns["id"] = table.frame[column].astype(str).tolist()
    return outputs


def _numbers(table: Table, columns: list[Any]) -> np.ndarray:
    if all(dtype.kind == "f" for dtype in set(table.frame.dtypes[columns])):
        return table.frame[columns].to_numpy(float)
    values, is_text = (part.to_numpy() for part in table.numbers(columns))
    if is_text.any():
        row, place = np.argwhere(is_text)[0]
        raise CutawayError(
            f"Row {row + 1:,} of {table.name} holds {str(table.frame[columns[place]].iloc[row])[:40]!r} in column "
            f"{columns[place][:40]!r}, where a number belongs. Give a row of numbers for each output, "
            "or the columns output, token_id and logprob."
        )
    return values


def _from_json(text: str, name: str) -> Outputs | None:
    """A server's responses or saved stream, or lists of numbers. None for other JSON, such as a table."""
    documents = list(parse_json(re.sub(_FRAMING, "", text), name))
    if outputs := read_responses(documents, name):
        return outputs
    rows = documents[0] if len(documents) == 1 else documents
    if isinstance(rows, list) and rows and not isinstance(rows[0], dict):
        try:
            return Outputs.from_array(np.array(rows, float), name)
        except (OverflowError, TypeError, ValueError):
            raise CutawayError(
                f"The logprobs in {name} are not laid out as a server returns them, nor as lists of numbers of one "
                "length. Save the response unchanged."
            ) from None
    if '"choices"' in text:
        raise CutawayError(f"The response in {name} holds no logprobs. Ask the server for logprobs and top_logprobs.")
    return None


def write_in_turn(
    writers: Mapping[str, Any],
    prompt: str,
    tokens: int,
    *,
    seed: int,
    device: str = "auto",
    dtype: str = "auto",
    temperature: float = 1.0,
    progress: Progress = SILENT,
) -> Outputs:
    """One text that several models write in turn, with the output behind each token.

    Columns go by the tokens' text, so that a key with another vocabulary can check the ones that it shares.
    """
    outputs = Outputs("the models' outputs", [], {"token": [], "source": []})
    for turn, (name, writer) in enumerate(writers.items()):
        model = load_language_model(writer, device, dtype, progress)
        written = sign(model, prompt, tokens, seed + turn, progress, temperature=temperature)
        texts = token_names(model)[0]
        outputs.blocks.append(Block(turn * tokens + np.arange(tokens), written.logprobs, names=texts))
        outputs.columns["token"] += [texts[token] for token in written.ids]
        outputs.columns["source"] += [name] * tokens
        prompt += "".join(outputs.columns["token"][-tokens:])
        progress.text("The text so far", prompt)
    return outputs


def outputs_on_text(
    model: LanguageModel, texts: Sequence[str], count: int, progress: Progress = SILENT
) -> tuple[list[int], np.ndarray]:
    """The first `count` tokens of the joined texts, and the output after each."""
    stream = model.tokenizer("\n".join(texts), add_special_tokens=False, verbose=False).input_ids
    if len(stream) < count:
        raise CutawayError(f"The texts hold {len(stream):,} tokens, and {count:,} outputs need as many. Ask for fewer.")
    return stream[:count], outputs_after(model, torch.tensor(stream[:count]), progress)


def outputs_after(model: LanguageModel, ids: torch.Tensor, progress: Progress = SILENT) -> np.ndarray:
    """Logprobs after each of these tokens, which are read in short windows."""
    length = min(_WINDOW, model.context or _WINDOW)
    windows = torch.nn.functional.pad(ids, (0, -len(ids) % length)).view(-1, length)

    def ask(rows: range) -> torch.Tensor:
        progress.stage(f"Asking {model.name} for outputs", rows.start, len(windows))
        logits = model.network(windows[rows.start : rows.stop].to(model.device), use_cache=False).logits
        return logits.float().log_softmax(-1).flatten(0, 1).cpu()

    batcher = Batcher.fitted(model.network, length * token_bytes(model.network, logits=True), cpu=8, gpu=128)
    with model.in_use():
        return torch.cat(list(batcher.map(ask, range(len(windows)))))[: len(ids)].numpy()


@cache
def _sentences() -> list[str]:
    return read_table("bakery-prompts").frame["text"].tolist()


def sentences(seed: int) -> list[str]:
    """The shipped, model-written bakery prompts, in an order that the seed sets."""
    return [_sentences()[n] for n in np.random.default_rng(seed).permutation(len(_sentences()))]


def trained_model(
    name: str, width: int, family: Literal["llama", "gpt2"], steps: int, seed: int, device: str, progress: Progress
) -> tuple[LanguageModel, np.ndarray]:
    """A one-layer model and its losses. All such models share one tokenizer."""
    tokenizer = train_tokenizer(_sentences(), _VOCABULARY)
    model = new_language_model(tokenizer, width, family=family, layers=1, seed=seed, device=device, name=name)
    rate = 0.12 / width**0.5
    losses = train_language_model(
        model, _sentences(), steps=steps, batch=32, window=16, learning_rate=rate, seed=seed, progress=progress
    )
    return model, losses
