"""Folders, adapters, objects and the hub. The hub here is a mock on loopback."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import pytest
import torch
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file
from transformers import BertConfig, T5Config

from cutaway.engine import CutawayError
from cutaway.engine.models import devices
from cutaway.engine.models import memory as warm
from cutaway.engine.models.loading import estimate, load_language_model
from tests.support.tiny import save_tiny, tiny_network, tiny_tokenizer

IDS = torch.tensor([[5, 80, 200, 17]])


@pytest.fixture
def folder(tiny_model, tmp_path):
    return Path(shutil.copytree(tiny_model, tmp_path / "model"))


def test_a_folder_loads_its_own_weights_stays_warm_and_notices_a_change(folder):
    model = load_language_model(folder, "cpu")
    torch.testing.assert_close(model.network(IDS).logits, tiny_network()(IDS).logits)
    assert load_language_model(folder, "cpu") is model
    assert estimate(str(folder)).parameters == model.network.num_parameters()
    save_tiny(folder, seed=1)
    torch.testing.assert_close(load_language_model(folder, "cpu").network(IDS).logits, tiny_network(seed=1)(IDS).logits)


def test_an_adapter_loads_onto_its_base_and_signs_like_the_live_one(tiny_model, tmp_path):
    base = tiny_network()
    base.name_or_path = tiny_model
    live = get_peft_model(base, LoraConfig(r=2, target_modules=["q_proj", "v_proj"], init_lora_weights=False))
    live.save_pretrained(tmp_path)
    loaded = load_language_model(tmp_path, "cpu")
    torch.testing.assert_close(loaded.network(IDS).logits, live(IDS).logits, atol=1e-4, rtol=1e-4)
    load_language_model((live, tiny_tokenizer())).require_same(loaded.signature, "the adapter", "detector")
    with pytest.raises(CutawayError, match="another model"):
        load_language_model(tiny_model).require_same(loaded.signature, "the adapter", "detector")

    weights = load_file(tmp_path / "adapter_model.safetensors")
    save_file(dict(list(weights.items())[1:]), tmp_path / "adapter_model.safetensors")
    with pytest.raises(CutawayError, match="1 weight missing"):
        load_language_model(tmp_path)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_a_change_of_dtype_is_the_same_model(tiny_model, dtype):
    halved = load_language_model(tiny_model, "cpu", dtype)
    assert halved.network.dtype == getattr(torch, dtype)
    halved.require_same(load_language_model(tiny_model).signature, tiny_model, "detector")


def drop_a_weight(folder):
    weights = load_file(folder / "model.safetensors")
    del weights["model.layers.1.mlp.up_proj.weight"]
    save_file(weights, folder / "model.safetensors", {"format": "pt"})


def ask_for_code(folder):
    (folder / "own.py").write_text("raise SystemExit('the folder ran its code')")
    (folder / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (drop_a_weight, "1 weight missing .*up_proj"),
        (lambda f: tiny_network(intermediate_size=48).config.save_pretrained(f), "wrong shape"),
        (lambda f: (f / "model.safetensors").rename(f / "pytorch_model.bin"), "never opens .bin"),
        (lambda f: os.truncate(f / "model.safetensors", 5000), "could not be loaded"),
        (lambda f: (f / "tokenizer.json").unlink(), "no tokenizer"),
        (lambda f: (f / "config.json").unlink(), "no config.json"),
        (lambda f: T5Config().save_pretrained(f), "does not continue text"),
        (lambda f: BertConfig(architectures=["BertForMaskedLM"]).save_pretrained(f), "does not continue text"),
        (ask_for_code, "code of its own"),
    ],
)
def test_a_bad_checkpoint_is_refused(damage, message, folder):
    damage(folder)
    with pytest.raises(CutawayError, match=message):
        load_language_model(folder)


def test_a_model_too_large_is_refused_from_its_configuration_alone(folder):
    config = json.loads((folder / "config.json").read_text())
    huge = {"hidden_size": 65536, "intermediate_size": 2**20, "num_hidden_layers": 40}
    (folder / "config.json").write_text(json.dumps(config | huge))
    with pytest.raises(CutawayError, match=r"needs about .*TB of memory"):
        load_language_model(folder)


def test_the_oldest_model_leaves_when_the_budget_is_spent(monkeypatch):
    monkeypatch.setenv("CUTAWAY_MODEL_MEMORY_GB", "0.025")
    monkeypatch.setattr("gc.collect", int)  # late in the suite, each collection takes seconds
    loads = []
    for name in "abacab":
        warm.keep_warm(name, name, 10_000_000, torch.device("cpu"), lambda name=name: loads.append(name))
    assert loads == list("abcb")


def test_a_missing_device_is_named():
    with pytest.raises(CutawayError, match="no device 'cuda:99'"):
        devices.choose_device("cuda:99")


class Hub(BaseHTTPRequestHandler):
    """Serves `lab/tiny`, gates `lab/gated`, and knows nothing else."""

    def do_GET(self):
        files = {file.name: file.read_bytes() for file in self.server.folder.iterdir()}
        status, headers, body = 404, {"X-Error-Code": "RepoNotFound"}, b"{}"
        if "lab/gated" in self.path:
            status, headers = 403, {"X-Error-Code": "GatedRepo"}
        elif self.path.startswith("/api/models/lab/tiny"):
            listed = [{"rfilename": name, "size": len(content)} for name, content in files.items()]
            status, headers, body = 200, {}, json.dumps({"id": "lab/tiny", "siblings": listed}).encode()
        elif self.path.startswith("/lab/tiny/resolve/"):
            body = files[self.path.rpartition("/")[2]]
            status, headers = 200, {"X-Repo-Commit": "a" * 40, "ETag": hashlib.sha256(body).hexdigest()}
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body * (self.command == "GET"))

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


HUB_USER = """
import json, sys
from cutaway.engine import CutawayError, Progress, run

class Stages(Progress):
    def stage(self, name, done=None, total=None):
        stages.append([name, done, total])

for line in sys.stdin:
    stages = []
    try:
        result = run("graphshield.inspect", progress=Stages(), **json.loads(line))
        print(json.dumps({"id": result.id, "stages": stages, **result.provenance}), flush=True)
    except CutawayError as error:
        print(json.dumps({"error": str(error)}), flush=True)
"""


@pytest.mark.slow
def test_hub_models_download_with_progress_and_then_need_no_network(tiny_model, tmp_path):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.folder = Path(tiny_model)
    Thread(target=server.serve_forever, daemon=True).start()
    # The hub's client reads its address and cache folder on import, hence a new process.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    environment |= {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", HUB_USER], env=environment, **pipes) as user:

        def inspect(**settings):
            print(json.dumps(settings), file=user.stdin, flush=True)
            return json.loads(user.stdout.readline())

        assert "is gated" in inspect(model="lab/gated")["error"]
        assert "no such model" in inspect(model="lab/typo")["error"]
        first = inspect(model="lab/tiny")
        downloads = [(done, total) for name, done, total in first["stages"] if name.startswith("Downloading")]
        assert downloads[-1][0] == downloads[-1][1] == sum(f.stat().st_size for f in server.folder.iterdir())
        assert first["revision"] == "a" * 40

        server.shutdown()
        server.server_close()
        assert inspect(model="lab/tiny")["id"] == first["id"]
        assert inspect(model="lab/tiny", prompt="Offline", dtype="bfloat16")["revision"] == "a" * 40
        assert "could not be downloaded" in inspect(model="lab/other")["error"]
