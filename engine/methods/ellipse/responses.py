"""Logprobs as OpenAI's API, vLLM and llama.cpp return them."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from cutaway.engine.errors import CutawayError
from cutaway.engine.methods.ellipse.outputs import Block, Outputs

AS_ID = "token_id:"  # how vLLM writes tokens under --return-tokens-as-token-ids


class Step(NamedTuple):
    token: str  # the one written
    name: str  # the same, by its id if the server gave that
    listed: list[tuple[str, Any]]  # names and logprobs


def read_responses(responses: Any, name: str = "the response") -> Outputs | None:
    """An output for each token of a response, or of a list of responses or stream events. None if there is none.

    Each is parsed JSON, or an object of the openai package.
    """
    documents = as_documents(responses)
    events: dict[str, list[Any]] = {}
    for each in documents:
        if isinstance(each, dict) and str(each.get("type")).startswith("response."):
            events.setdefault(each["type"], []).append(each)
    # The Responses API sends each token as it comes, and again in four events that sum up.
    sources = [events.get(f"response.{kind}") for kind in ("output_text.delta", "completed")] if events else [documents]
    try:
        steps = next(filter(None, (list(steps_of(source)) for source in sources)), None)
        return _from_steps(steps, name) if steps else None
    except (AttributeError, KeyError, OverflowError, RecursionError, TypeError, ValueError):
        raise CutawayError(
            f"The logprobs in {name} are not laid out as a server returns them. Pass it unchanged."
        ) from None


def as_documents(responses: Any) -> list[Any]:
    listed = responses if isinstance(responses, list) else [responses]
    return [each.model_dump() if hasattr(each, "model_dump") else each for each in listed]


def steps_of(node: Any) -> Iterator[Step]:
    if isinstance(node, list):
        for item in node if node and not isinstance(node[0], str) else []:
            yield from steps_of(item)
    elif isinstance(node, dict) and "top_logprobs" in node and "tokens" in node:  # completions
        for token, listed in zip(node["tokens"], node["top_logprobs"] or [], strict=False):
            if listed is not None:  # an echoed prompt's first token has none
                yield Step(token, token, list(listed.items()))
    elif isinstance(node, dict) and "top_logprobs" in node and "token" in node:  # chat
        listed = [(_name(entry), entry["logprob"]) for entry in node["top_logprobs"] or [node]]
        yield Step(_text(node), _name(node), listed)
    elif isinstance(node, dict) and node and all(key.isdecimal() for key in map(str, node)):  # vLLM's prompt_logprobs
        listed = [(f"{AS_ID}{token}", entry["logprob"]) for token, entry in node.items() if isinstance(entry, dict)]
        if listed:
            yield Step(next(iter(node.values())).get("decoded_token") or "", listed[0][0], listed)
    elif isinstance(node, dict):
        for part in node.values():
            yield from steps_of(part)


def _name(entry: dict[str, Any]) -> str:
    return f"{AS_ID}{entry['id']}" if "id" in entry else _text(entry)  # llama.cpp gives the id


def _text(entry: dict[str, Any]) -> str:
    if not isinstance(entry["token"], str):
        raise TypeError
    return entry["token"]


def _from_steps(steps: list[Step], name: str) -> Outputs:
    blocks: list[Block] = []
    for number, (_, _, listed) in enumerate(steps):
        names, values = [token for token, _ in listed], np.array([[value for _, value in listed]], float)
        row = np.array([number])
        if all(token.startswith(AS_ID) for token in names):
            ids, first = np.unique([int(token.removeprefix(AS_ID)) for token in names], return_index=True)
            blocks += Block.checked(row, values[:, first], name, ids)
        else:
            blocks += Block.checked(row, values, name, names=names)
    return Outputs(name, blocks, {"token": [str(token).encode(errors="replace").decode() for token, _, _ in steps]})
