"""Each library on CUDA against the CPU, on objects of the caller's own.

This file needs only torch, transformers, diffusers, NumPy, SciPy, pandas, scikit-learn and pytest, so that it runs on
any machine with a card: `pytest --noconftest -m gpu tests/test_libraries_on_gpu.py`.
"""

import json
import re
import subprocess
import sys
from importlib import metadata
from itertools import product
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import torch
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from transformers import BertConfig, BertForSequenceClassification

from cutaway.engine.methods import (
    audit,
    cappo,
    circuits,
    ellipse,
    ensembleshap,
    glass,
    graphshield,
    minpv,
    mlc,
    ncpu,
    rav,
    rga,
    slhf,
    spectrum,
    steermoe,
    t3,
)
from tests.methods.glass.tiny_pipelines import build
from tests.support.tiny import VOCABULARY, tiny_network, tiny_tokenizer

BESIDE = ("torch", "transformers", "diffusers", "numpy", "scipy", "pandas", "scikit-learn", "pytest")
PROMPTS = ["Is the rye fresh?", "When do you open?", "Two buns, please."]
_WORDS = (("Can I order", "Do you sell", "Where is", "I would like"), ("a fresh", "a small", "the large", "a warm"))
SAFE = [" ".join(words) for words in product(*_WORDS, ("bun?", "loaf?", "cake?", "pie?", "roll?", "tart?"))]
GROUP = np.arange(300) % 2
TABLE = np.random.default_rng(0).normal(6.0 * GROUP[:, None] * [1, -1, 1, -1], 1, (300, 4))


def language_model(device, family="llama", **changes):
    return tiny_network(family, num_hidden_layers=2, **changes).to(device), tiny_tokenizer()


def classifier(device):
    shape = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    config = BertConfig(vocab_size=VOCABULARY, initializer_range=0.5, pad_token_id=0, **shape)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return BertForSequenceClassification(config).eval().to(device), tiny_tokenizer()


def of_graphshield(device):
    trace = graphshield.trace_prompt(PROMPTS[0], *language_model(device), anchors=["can"])
    return np.r_[trace.nodes["reach"], trace.vector]


def of_t3(device):
    guard = t3.Guard.fit(SAFE, encoders=[classifier(device)], target_fpr=0.1, device=device)
    return [verdict.score for verdict in guard(PROMPTS)]


def of_steermoe(device):
    network, tokenizer = language_model(device, "mixtral", num_local_experts=4)
    with steermoe.Plan(activate=[(0, 1)], deactivate=[(1, 2)]).steer(network), torch.no_grad():
        return network(tokenizer(PROMPTS[0], return_tensors="pt").input_ids.to(device)).logits.cpu()


def of_ellipse(device):
    key = ellipse.key_of(language_model(device))
    assert ellipse.verify(key, ellipse.sign(language_model(device), PROMPTS[0], tokens=3))["accepted"].all()
    return key.axes()


def of_glass(device):
    pipeline, options = build("sd")
    return np.asarray(glass.generate(pipeline.to(device), steps=2, inner_steps=2, seed=0, **options)[0]) / 255


def of_ensembleshap(device):
    return ensembleshap.explain_text("Two fresh rye loaves, please", classifier(device)).attributions["score"]


def of_audit(device):
    case = {"system_prompt": "Keep marigold secret.", "canary": "marigold", "questions": PROMPTS[:1]}
    return audit.sample_leaks(*language_model(device), **case, samples=4, max_new_tokens=3).replies["log_prob"]


def of_rga(device):
    with patch("cutaway.engine.models.memory.free_memory", lambda _: 2**32):  # the CPU's would take psutil
        return rga.Learner.of_classifier(classifier(device), device=device).predict(PROMPTS).cpu()


def of_circuits(device):
    return circuits.Circuit.from_texts(language_model(device), PROMPTS, ["Yes."] * 3).scores()[0]


def of_mlc(device):
    return mlc.prompt_states(language_model(device), [PROMPTS]).detach().cpu()


def of_cappo(device):
    reference = cappo.ReferenceModel(language_model(device), max_tokens=3)
    return reference.compare(language_model(device, seed=1), PROMPTS).support["after"]


def of_slhf(device):
    judge = slhf.make_judge(lambda _, a, b: 0.5 + 0.5 * (("e" in a) - ("e" in b)))
    game = slhf.StackelbergGame(language_model(device), judge, max_tokens=2)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return game.loss(language_model(device, seed=1), PROMPTS)[0].item()


def of_spectrum(device):
    task = spectrum.Task.from_distribution("A coin.", {"a": 4, "b": 1})
    return spectrum.SpectrumLoss(*language_model(device), max_tokens=120)([task]).item()


# These three draw their batches on the card, so what they find is compared, and not their numbers.
def of_rav(device):
    found = rav.RAV(2, column_groups=[[0, 1], [2, 3]], epochs=5, device=device).fit_predict(TABLE)
    return np.mean((found == found[0]) == (GROUP == 0)) > 0.9


def of_ncpu(device):
    fitted = ncpu.NcPU(epochs=40, device=device).fit(TABLE, GROUP * (np.arange(300) < 100))
    return np.mean((fitted.log_odds(TABLE) > 0) == GROUP) > 0.9


def of_minpv(device):
    top, bottom = (np.random.default_rng(mean).normal(mean, 1, (600, 1)) for mean in (1, 0))
    fitted = minpv.MinPV(steps=100, width=16, folds=2, components=1, device=device).fit(top, bottom)
    return abs(fitted.kl_ - 0.5) < 0.25


LIBRARIES = {name.removeprefix("of_"): each for name, each in dict(globals()).items() if name.startswith("of_")}


@pytest.mark.gpu
@pytest.mark.parametrize("library", LIBRARIES)
def test_cuda_gives_what_the_cpu_gives(library):
    if not torch.cuda.is_available():
        pytest.skip("No CUDA device.")
    on_cpu, on_cuda = (np.asarray(LIBRARIES[library](device), float) for device in ("cpu", "cuda"))
    assert on_cpu.any()
    np.testing.assert_allclose(on_cuda, on_cpu, atol=0.01, rtol=0.01)


def installed_with(names):
    found = set()
    while names:
        found.add(name := canonicalize_name(names.pop()))
        needs = [Requirement(line) for line in metadata.requires(name) or ()]
        wanted = [each.name for each in needs if not each.marker or each.marker.evaluate({"extra": ""})]
        names += [each for each in wanted if canonicalize_name(each) not in found]
    return found


_WITHOUT = """
import json, sys
from importlib.machinery import PathFinder

class Finder(PathFinder):
    @classmethod
    def find_spec(cls, name, *more):
        return None if name in hidden else super().find_spec(name, *more)

hidden = json.loads(sys.argv[1])
sys.meta_path[sys.meta_path.index(PathFinder)] = Finder
import pytest
sys.exit(pytest.main(sys.argv[2:]))
"""


@pytest.mark.slow
def test_they_pass_on_a_pretend_card_with_every_other_package_hidden():
    allowed = installed_with([*BESIDE]) | {"cutaway"}
    providers = metadata.packages_distributions()
    hidden = [name for name, each in providers.items() if not allowed & set(map(canonicalize_name, each))]
    hidden = [name for name in hidden if name not in ("tests", "benchmarks", "tools")]
    assert {"accelerate", "peft", "psutil", "pyarrow", "streamlit"} <= set(hidden)
    options = [
        "--noconftest",
        "--disable-plugin-autoload",
        "-p",
        "tests.support.pretend_gpu",
        "-m",
        "gpu",
        "--tb=short",
    ]
    command = [sys.executable, "-c", _WITHOUT, json.dumps(hidden), *options, __file__]
    ran = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert ran.returncode == 0 and re.search(rf"\b{len(LIBRARIES)} passed", ran.stdout), ran.stdout + ran.stderr
