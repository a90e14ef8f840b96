"""`identify` and `replay` against a real llama.cpp server on loopback, which must be on PATH.

python -m benchmarks.accuracy.ellipse_served PROMPTS.csv FOLDER [PART …]    harmless prompts, in a text column

PART is replay, identify, or examples, which writes the served replies that ship in assets/examples. FOLDER keeps the
GGUF files and every response, so that a second run asks no server.
"""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from functools import partial
from pathlib import Path

import httpx2
import numpy as np
import torch
from peft import LoraConfig, get_peft_model

from cutaway.engine.inputs.schema import TEXTS
from cutaway.engine.inputs.table import read_table
from cutaway.engine.methods import ellipse
from cutaway.engine.methods.ellipse.exchanges import Reader
from cutaway.engine.methods.ellipse.lab.settings import BASE, INSTRUCT, SERVED, SERVED_TOP
from cutaway.engine.models.loading import load_language_model
from cutaway.engine.paths import ASSETS
from tests.methods.ellipse.llama_cpp import quantise, serving, write_gguf

_NO_LIMIT = httpx2.Limits(max_connections=None)
TRIALS, TOKENS = 100, 32
REPLAYED = {
    "F16": ("instruct", "F16"),
    "Q4_K_M": ("instruct", "Q4_K_M"),
    "sibling": ("base", "F16"),
    "LoRA": ("lora", "F16"),
    "Q8_0": ("instruct", "Q8_0"),
}
# llama.cpp keeps this model's output layer in Q8_0 in a 4-bit file, unless it is told --pure.
TYPES = (("F16",), ("BF16",), ("Q8_0",), ("Q4_K_M",), ("Q4_0", "--pure"))


def tuned(model):
    """With a light LoRA merged in: rank 8 on the queries and values, 12 steps on model-written café reviews."""
    torch.manual_seed(0)
    network = get_peft_model(deepcopy(model.network), LoraConfig(r=8, target_modules=["q_proj", "v_proj"]))
    optimiser = torch.optim.AdamW([weight for weight in network.parameters() if weight.requires_grad], 1e-3)
    network.requires_grad_(False).set_requires_grad("default")
    stream = model.tokenizer(" ".join(read_table("cafe-reviews").frame["text"][:150])).input_ids
    for batch in torch.tensor(stream[: 12 * 96]).view(12, 2, 48):
        network(batch, labels=batch).loss.backward()
        optimiser.step()
        optimiser.zero_grad()
    return network.merge_and_unload()


def gguf_of(folder, name, kind, *flags):
    if not (path := folder / f"{name}.gguf").exists():
        instruct = load_language_model(INSTRUCT)
        network = (
            tuned(instruct) if name == "lora" else load_language_model(BASE if name == "base" else INSTRUCT).network
        )
        write_gguf(network, instruct.tokenizer, path)
    return quantise(path, kind, *flags)


def exchanges(path, model, prompts, slots, **options):
    """`model` makes the GGUF file, if the responses are not at `path` yet."""
    if not path.exists():
        with (
            serving(model(), slots) as address,
            httpx2.Client(timeout=None, trust_env=False, limits=_NO_LIMIT) as client,
        ):

            def ask(numbered):
                messages = [{"role": "system", "content": "Be helpful."}, {"role": "user", "content": numbered[1]}]
                request = {"messages": messages, "temperature": 0.7, "seed": numbered[0], "logprobs": True, **options}
                response = client.post(f"{address}/chat/completions", json=request).raise_for_status()
                return json.dumps({"request": request, "response": response.json()})

            path.write_text("\n".join(ThreadPoolExecutor(slots).map(ask, enumerate(prompts))))
    return [json.loads(line) for line in path.read_text().splitlines()]


def replayed(folder, prompts, case):
    def model():
        return gguf_of(folder, *REPLAYED[case])

    prompts = prompts[:20] if case == "Q8_0" else prompts  # it has no target
    return exchanges(folder / f"replay-{case}.jsonl", model, prompts, len(prompts), max_tokens=TOKENS, top_logprobs=20)


def identified(folder, prompts, name, kind):
    """One request at a time: llama.cpp rounds the last state only in small batches, which is the harder case."""
    path = folder / f"identify-{name}-{''.join(kind)}.jsonl"
    return exchanges(path, lambda: gguf_of(folder, name, *kind), prompts, 1, max_tokens=10, top_logprobs=640)


def prompts_in(path):
    texts = read_table(path, TEXTS).frame["text"]
    short = texts[texts.str.len().between(25, 60) & texts.map(str.isascii)].drop_duplicates()
    return short.sample(frac=1, random_state=0).tail(TRIALS).tolist()  # the thresholds were set on the first ones


def in_bfloat16(path, model, served):
    """The same replies with the logprobs of transformers in bfloat16, which rounds far more than llama.cpp does."""
    if not path.exists():
        network = deepcopy(model.network).bfloat16()
        network.model.rotary_emb = model.network.model.rotary_emb  # loading in bfloat16 leaves it in float32
        for name, layer in network.named_modules():
            if isinstance(layer, torch.nn.Linear):  # the sums of a bfloat16 kernel, on a processor that has none
                wide = model.network.get_submodule(name)
                layer.forward = lambda x, wide=wide: wide(x.float()).bfloat16()
        reader, lines = Reader(model), []
        for each in deepcopy(served):
            (reply,) = reader.replies(each, 1)
            with torch.no_grad():
                logits = network(torch.tensor([reply.read]), logits_to_keep=max(len(reply.ids), 1)).logits[0]
            top = logits.float().log_softmax(1).topk(20)
            steps = each["response"]["choices"][0]["logprobs"]["content"]
            for step, ids, values in zip(steps, top.indices.tolist(), top.values.tolist(), strict=False):
                step["top_logprobs"] = [{"id": n, "logprob": value} for n, value in zip(ids, values, strict=True)]
            lines.append(json.dumps(each))
        path.write_text("\n".join(lines))
    return [json.loads(line) for line in path.read_text().splitlines()]


def measure_replay(folder, prompts):
    """Each exchange is a trial. The baseline says "different" if the likeliest token ever differs."""
    model = load_language_model(INSTRUCT)
    for case in ("F16", "transformers in bfloat16", *list(REPLAYED)[1:]):
        served = replayed(folder, prompts, case if case in REPLAYED else "F16")
        if case not in REPLAYED:
            served = in_bfloat16(folder / "replay-bfloat16.jsonl", model, served)
        found = ellipse.replay(model, served)
        found.tokens.to_parquet(folder / f"tokens-{case}.parquet")
        trials, tokens = found.exchanges, found.tokens
        flips = int((~tokens.groupby("exchange")["same_top"].all()).sum())
        ratios = trials["ratio"].quantile([0, 0.5, 1]).round(2).tolist()
        print(f"{case}: {len(served)} trials, {trials['verdict'].value_counts().to_dict()}, baseline different {flips}")
        print(f"  least, median and most gap over noise {ratios}; pooled {found.verdict}; {len(tokens)} tokens")
        print(f"  gap {tokens['gap'].mean():.4f} nats, noise {tokens['noise'].mean():.4f}", *found.warnings, flush=True)


def measure_identify(folder, prompts):
    keys = {"instruct": ellipse.key_of(INSTRUCT), "base": ellipse.key_of(BASE)}
    for name in keys:
        for kind in TYPES:
            responses = [each["response"] for each in identified(folder, prompts[:2], name, kind)]
            found = ellipse.identify(keys, responses)
            counts = found.verdicts.value_counts(["model", "status", "output_layer"]).to_dict()
            named = int((found.without(name)["model"] != "none").sum())
            print(f"{name} in {' '.join(kind)}: {counts}; sibling named with the model left out: {named}", flush=True)


def write_examples(folder):
    """The replies lose the fields that nothing reads, and their logprobs past four decimals, to keep them small."""

    def short(entry):
        return {"token": entry["token"], "logprob": round(entry["logprob"], 4)}

    for name, kind in zip(SERVED, ("Q4_K_M", "F16"), strict=True):
        model, prompts = partial(gguf_of, folder, "instruct", kind), ["Why does bread go stale?"]
        (each,) = exchanges(folder / f"{name}.jsonl", model, prompts, 1, max_tokens=TOKENS, top_logprobs=640)
        (choice,) = each["response"]["choices"]
        steps = choice["logprobs"]["content"]
        kept = [{**short(step), "top_logprobs": list(map(short, step["top_logprobs"][:20]))} for step in steps]
        response = {"choices": [{"message": choice["message"], "logprobs": {"content": kept}}]}
        line = {"request": each["request"] | {"top_logprobs": 20}, "response": response}
        (ASSETS / "examples" / f"{name}.jsonl").write_text(json.dumps(line, separators=(",", ":")) + "\n")
        if kind != "F16":
            top = np.array([[(entry["id"], entry["logprob"]) for entry in step["top_logprobs"]] for step in steps[:8]])
            arrays = {"token_ids": top[..., 0].astype(np.uint16), "logprobs": top[..., 1].astype(np.float32)}
            np.savez(ASSETS / "examples" / f"{SERVED_TOP}.npz", **arrays)


if __name__ == "__main__":
    chosen, kept = prompts_in(sys.argv[1]), Path(sys.argv[2])
    kept.mkdir(exist_ok=True)
    for each in sys.argv[3:] or ("identify", "replay"):
        if each == "examples":
            write_examples(kept)
        else:
            {"identify": measure_identify, "replay": measure_replay}[each](kept, chosen)
