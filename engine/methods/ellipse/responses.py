"""Logprobs in the JSON of OpenAI-compatible servers: chat, completions, streams and batches."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from cutaway.engine.errors import CutawayError
from cutaway.engine.inputs.formats.records import parse_json
from cutaway.engine.methods.ellipse.outputs import Block, Outputs, from_array, split

Step = tuple[str, list[tuple[str, Any]]]  # the token chosen, and each listed token with its logprob
_AS_ID = "token_id:"  # how vLLM writes tokens under --return-tokens-as-token-ids


def read_responses(text: str, name: str) -> Outputs | None:
    """An output for each generated token. None if this is JSON of another kind, such as a table."""
    documents = parse_json(re.sub(r"(?m)^data: ?(\[DONE\])?", "", text), name)  # without a stream's framing
    try:
        if steps := [step for document in documents for step in _steps(document)]:
            return _from_steps(steps, name)
        rows = documents[0] if len(documents) == 1 else documents
        if isinstance(rows, list) and rows and not isinstance(rows[0], dict):
            return from_array(np.array(rows, float), name)
    except (AttributeError, KeyError, OverflowError, RecursionError, TypeError, ValueError):
        raise CutawayError(
            f"The logprobs in {name} are not laid out as a server returns them, nor as lists of numbers of one "
            "length. Save the response unchanged."
        ) from None
    if '"choices"' in text:
        raise CutawayError(f"The response in {name} holds no logprobs. Ask the server for logprobs and top_logprobs.")
    return None


def _steps(node: Any) -> Iterator[Step]:
    if isinstance(node, list):
        for item in node if node and not isinstance(node[0], str) else []:
            yield from _steps(item)
    elif isinstance(node, dict) and "top_logprobs" in node and "tokens" in node:  # completions
        for token, listed in zip(node["tokens"], node["top_logprobs"] or [], strict=False):
            if listed is not None:  # an echoed prompt's first token has none
                yield token, list(listed.items())
    elif isinstance(node, dict) and "top_logprobs" in node and "token" in node:  # chat
        yield _text(node), [(_name(entry), entry["logprob"]) for entry in node["top_logprobs"] or [node]]
    elif isinstance(node, dict):
        for part in node.values():
            yield from _steps(part)


def _name(entry: dict[str, Any]) -> str:
    return f"{_AS_ID}{entry['id']}" if "id" in entry else _text(entry)  # llama.cpp gives the id


def _text(entry: dict[str, Any]) -> str:
    if not isinstance(entry["token"], str):
        raise TypeError
    return entry["token"]


def _from_steps(steps: list[Step], name: str) -> Outputs:
    blocks: list[Block] = []
    for number, (_, listed) in enumerate(steps):
        names, values = [token for token, _ in listed], np.array([[value for _, value in listed]], float)
        row = np.array([number])
        if all(token.startswith(_AS_ID) for token in names):
            ids, first = np.unique([int(token.removeprefix(_AS_ID)) for token in names], return_index=True)
            blocks += split(row, values[:, first], name, ids)
        else:
            blocks += split(row, values, name, names=names)
    return Outputs(name, blocks, {"token": [str(token).encode(errors="replace").decode() for token, _ in steps]})
