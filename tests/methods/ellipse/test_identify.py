"""ellipse.identify on files as people bring them."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import save_file

from cutaway.engine import CutawayError, run
from cutaway.engine.cli.main import main
from cutaway.engine.methods.ellipse import check, key_of
from cutaway.engine.models.loading import load_language_model
from tests.methods.ellipse.models import key_for, logits_of, logprobs_of, network
from tests.support.tiny import tiny_network, tiny_tokenizer


@pytest.fixture
def values(tiny_logprobs):
    return np.load(tiny_logprobs)


@pytest.fixture
def identify(tiny_model, tiny_stranger):
    return lambda logprobs, **more: run(
        "ellipse.identify", logprobs=logprobs, candidates=[tiny_model, tiny_stranger], **more
    )


@pytest.fixture
def truth(tiny_model, tiny_stranger):
    return [tiny_model] * 4 + [tiny_stranger] * 4 + ["none"] * 4


def named(result):
    return result.tables["verdicts"]["model"].tolist()


def top(values, k):
    ids = np.argsort(-values, axis=1)[:, :k]
    return ids, np.take_along_axis(values, ids, 1).astype(float)


def chat(values, k=80, spell=None):
    names = list(map(spell or tiny_tokenizer().decode, range(512)))
    content = []
    for ids, row in zip(*top(values, k), strict=True):
        listed = [{"token": names[i], "logprob": v, "bytes": None} for i, v in zip(ids, row, strict=True)]
        content.append({**listed[0], "top_logprobs": listed})
    return {"choices": [{"logprobs": {"content": content}}]}


def completion(values):
    pieces = tiny_tokenizer().convert_ids_to_tokens(range(512))
    rows = [{pieces[i]: v for i, v in zip(*pair, strict=True)} for pair in zip(*top(values, 80), strict=True)]
    return {"choices": [{"logprobs": {"tokens": ["a"] * (len(rows) + 1), "top_logprobs": [None, *rows]}}]}


def long(values):
    ids, kept = top(values, 64)
    return pd.DataFrame({"Output": np.arange(len(ids)).repeat(64), "Token ID": ids.ravel(), "LogProb": kept.ravel()})


def as_id(token):
    return f"token_id:{token}"


def masked(values, fill):
    return np.where(values < np.median(values, axis=1, keepdims=True), fill, values)


WRITERS = {
    "batch.npy": lambda v, p: np.save(p, v.reshape(3, 4, -1)),
    "half.npy": lambda v, p: np.save(p, v.astype(np.float16)),
    "logits.npy": lambda v, p: np.save(p, v + 40),
    "masked.npy": lambda v, p: np.save(p, masked(v, -np.inf)),
    "top.npz": lambda v, p: np.savez(p, token_ids=top(v, 64)[0], logprobs=top(v, 64)[1]),
    "coarse.safetensors": lambda v, p: save_file({"x": torch.tensor(v).bfloat16()}, p),
    "numpy.txt": lambda v, p: np.savetxt(p, v),
    "rounded.csv": lambda v, p: np.savetxt(p, v, "%.2f", ","),
    "header.csv": lambda v, p: np.savetxt(p, np.vstack([np.arange(512), v]), delimiter=","),
    "short.csv": lambda v, p: np.savetxt(p, v, "%.4g", ","),
    "pandas.csv": lambda v, p: pd.DataFrame(v.astype(np.float16)).to_csv(p),
    "german.csv": lambda v, p: pd.DataFrame(v).to_csv(p, sep=";", decimal=",", encoding="utf-16"),
    "named.parquet": lambda v, p: pd.DataFrame(v).add_prefix("t").to_parquet(p),
    "lists.parquet": lambda v, p: pd.DataFrame({"logprobs": list(v)}).to_parquet(p),
    "long.xlsx": lambda v, p: long(v).to_excel(p, index=False),
    "long.jsonl": lambda v, p: long(v).to_json(p, orient="records", lines=True),
    "lists.json": lambda v, p: p.write_text(json.dumps(masked(v, -np.inf).tolist())),
    "object.json": lambda v, p: p.write_text(json.dumps({"model": "x", "logprobs": v.tolist()})),
    "chat.json": lambda v, p: p.write_text(json.dumps(chat(v, 200))),
    "ids.json": lambda v, p: p.write_text(json.dumps(chat(masked(v, -9999.0), 400, as_id))),
    "completion.json": lambda v, p: p.write_text(json.dumps(completion(v))),
    "stream.txt": lambda v, p: p.write_text(
        "".join(f"data: {json.dumps(completion(r[None]))}\n\n" for r in v) + "data: [DONE]"
    ),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_form_of_file_gives_the_same_verdicts(name, values, identify, truth, tmp_path):
    WRITERS[name](values, tmp_path / name)
    assert named(identify(tmp_path / name)) == truth


def test_two_local_checkpoints_are_named_as_typed_and_a_third_is_none(
    values, tiny_model, tiny_stranger, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(tiny_model, "base"), shutil.copytree(tiny_stranger, "tuned"), np.save("saved.npy", values)
    main(["run", "ellipse.identify", "--logprobs", "saved.npy", "--candidates", "base", "./tuned/", "--json"])
    result = run("ellipse.identify", **json.loads(capsys.readouterr().out)["settings"])
    assert named(result) == ["base"] * 4 + ["./tuned/"] * 4 + ["none"] * 4
    assert result.tables["checks"].groupby("candidate")["distance"].count().to_dict() == {"base": 12, "./tuned/": 12}


def test_a_saved_key_and_a_loaded_model_give_the_folders_numbers(values, identify, tiny_model):
    saved = run("ellipse.key", model=tiny_model)
    assert saved.artifact().width == 32
    expected = identify(values).tables["verdicts"]["distance"][:4]
    for candidate in (f"run:{saved.id}", saved.artifact(), (tiny_network(), tiny_tokenizer())):
        result = run("ellipse.identify", logprobs=values, candidates=[candidate])
        assert np.allclose(result.tables["verdicts"]["distance"][:4], expected) and result.metrics["named"] == 4


def test_a_light_fine_tune_is_no_match_and_a_frozen_head_is_an_overlap():
    base, nudged, frozen = network(), network(), network()
    with torch.no_grad():
        nudged.lm_head.weight += 1e-4 * torch.randn(512, 32, generator=torch.Generator().manual_seed(0))
        frozen.model.layers[0].mlp.up_proj.weight *= 2
    assert set(named(run("ellipse.identify", logprobs=logprobs_of(nudged), candidates=[key_for(base)]))) == {"none"}
    result = run("ellipse.identify", logprobs=logprobs_of(frozen), candidates=[key_for(base), key_for(frozen)])
    assert set(result.tables["verdicts"]["status"]) == {"overlap"} and set(named(result)) == {"none"}
    assert "LoRA" in result.warnings[0]


def test_a_key_blurred_by_rounding_names_no_one():
    def offset():
        made = network("phi")
        made.lm_head.bias.data += 500  # as in Pythia, whose bfloat16 logits are 4 apart
        return made

    result = run("ellipse.identify", logprobs=logprobs_of(offset().bfloat16()), candidates=[key_for(offset())])
    assert set(result.tables["verdicts"]["status"]) == {"too coarse"} and result.metrics["named"] == 0


def test_a_16_bit_run_behind_rounding_gets_a_hint():
    rounded = logits_of(network().bfloat16()).log_softmax(1).numpy().round(3)
    settings = {"logprobs": rounded, "candidates": [key_for(network())]}
    assert "set run_in" in run("ellipse.identify", **settings).warnings[-1]
    assert run("ellipse.identify", **settings, run_in="bfloat16").metrics["none"] == 0


def test_a_temperature_is_estimated_whatever_was_stated(values, identify, truth):
    # vLLM gives logprobs from before the temperature that its user asked for, and would state.
    for used, stated in ((0.7, 0.7), (0.7, 1), (1, 0.7), (1.2345, 1)):
        verdicts = identify(values / used, temperature=stated).tables["verdicts"]
        assert verdicts["model"].tolist() == truth and set(verdicts["status"][:8]) == {"match"}
        assert np.allclose(verdicts["temperature"][:8], used, rtol=1e-4)


def test_another_vocabulary_size_is_said_and_never_misnamed(values, identify, truth):
    cut, shifted = identify(values[:, :500]), identify(values[:, 1:])
    assert named(cut) == truth and "500 values per output" in cut.warnings[-1]
    assert set(shifted.tables["verdicts"]["status"]) == {"other vocabulary"} and set(named(shifted)) == {"none"}


def test_a_row_with_too_few_values_is_undecided_among_others(values, identify, truth):
    values[0, 20:] = -np.inf
    result = identify(values)
    assert named(result)[1:] == truth[1:] and result.tables["verdicts"]["status"][0] == "too few values"


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (np.exp, "probabilities"),
        (lambda v: np.exp(v).round(2), "probabilities"),
        (lambda v: np.where(np.arange(12)[:, None] == 2, np.nan, v), "Output 3 .* NaN"),
        (lambda v: np.full_like(v, -np.inf), "needs 34"),
        (lambda v: v.T, "a row per output"),
        (lambda v: top(v, 100)[1], "sorted"),
        (lambda v: top(v, 100)[0], "whole numbers"),
        (lambda v: long(v).assign(**{"Token ID": 5}), "each given once"),
        (lambda v: long(v).assign(LogProb="high"), "'high'"),
        (lambda v: json.dumps(chat(v, 20, as_id)), "at most 20 .* needs 34"),
        (lambda v: json.dumps({"choices": [{"text": "a", "logprobs": None}]}), "no logprobs"),
        (lambda v: json.dumps({"token": "a", "top_logprobs": [1]}), "not laid out"),
    ],
)
def test_bad_input_gets_its_cause(spoil, message, values, identify, tmp_path):
    if isinstance(spoilt := spoil(values), str):
        (tmp_path / "response.json").write_text(spoilt)
        spoilt = tmp_path / "response.json"
    with pytest.raises(CutawayError, match=message):
        identify(spoilt)


def test_noise_and_constants_are_never_named(identify):
    rng = np.random.default_rng(0)
    rows = [np.zeros((1, 512)), np.full((1, 512), -6.2), *(rng.normal(-7, s, (20, 512)) for s in (1e-4, 0.1, 1, 30))]
    for values in (np.concatenate(rows), np.concatenate(rows).round(), np.concatenate(rows).round(1)[:, :35]):
        result = identify(values)
        assert result.metrics["named"] == 0 and result.figure().data


def test_responses_and_saved_streams_give_each_token_once(tiny_model, tmp_path):
    model, key = load_language_model(tiny_model), key_of(tiny_model)
    rows = model.network(torch.tensor([[5, 6, 7]])).logits[0].log_softmax(-1).tolist()
    tokens = [
        {
            "token": "a",
            "logprob": 0,
            "top_logprobs": [{"token": f"token_id:{n}", "logprob": v} for n, v in enumerate(row)],
        }
        for row in rows
    ]
    chat = {"id": "x", "choices": [{"logprobs": {"content": tokens}}]}
    echoed = {"prompt_logprobs": [None, *({str(n): {"logprob": v} for n, v in enumerate(row)} for row in rows)]}
    events = [{"type": "response.output_text.delta", "logprobs": [token]} for token in tokens]
    events += [{"type": f"response.{kind}", "logprobs": tokens} for kind in ("output_text.done", "completed")]
    for response in (chat, echoed, events, events[-2:]):
        assert check(key, response)["accepted"].tolist() == [True] * 3
    stream = ": ping\n\n" + "".join(f"event: {each['type']}\ndata: {json.dumps(each)}\n\n" for each in events)
    (tmp_path / "stream.txt").write_text(stream)
    for data in (tmp_path / "stream.txt", chat):
        verdicts = run("ellipse.identify", logprobs=data, candidates=[str(tiny_model)]).tables["verdicts"]
        assert verdicts["status"].tolist() == ["match"] * 3
