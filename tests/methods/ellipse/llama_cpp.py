"""A real llama.cpp server on loopback, for Llama-shaped models with a byte-level tokenizer. It is found on PATH."""

import json
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager, suppress

import gguf
import httpx2

IS_INSTALLED = bool(shutil.which("llama-server"))


def write_gguf(network, tokenizer, path, chat_template=None):
    """In float32, from which `quantise` makes every other type."""
    config, writer = network.config, gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])

    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    ids, kinds = range(config.vocab_size), gguf.TokenType
    added = tokenizer.added_tokens_decoder
    writer.add_token_list(tokenizer.convert_ids_to_tokens(list(ids)))
    writer.add_token_types([kinds.CONTROL if n in added else kinds.NORMAL for n in ids])
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_bos_token_id(tokenizer.bos_token_id)
    writer.add_eos_token_id(tokenizer.eos_token_id)
    writer.add_add_bos_token(False)
    writer.add_chat_template(chat_template or tokenizer.chat_template)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    heads = {"q_proj": config.num_attention_heads, "k_proj": config.num_key_value_heads}
    for name, weight in network.named_parameters():
        values = weight.detach().float()
        if count := heads.get(name.split(".")[-2]):  # llama.cpp rotates neighbours, and transformers halves
            values = values.unflatten(0, (count, 2, -1)).transpose(1, 2).reshape(values.shape)
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), values.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def quantise(source, kind, *flags):
    target = source.with_name(f"{source.stem}-{kind}{''.join(flags)}.gguf")
    if not target.exists():
        subprocess.run(["llama-quantize", *flags, source, target, kind, "1"], check=True, capture_output=True)
    return target


@contextmanager
def serving(path, slots=1):
    """Yields the API's root."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    flags = f"--host 127.0.0.1 --port {port} --threads 1 --parallel {slots} --ctx-size {256 + 72 * slots}"
    flags += f" --kv-unified --flash-attn on --cache-ram 0 --threads-http {slots + 2}"
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(["llama-server", "--model", path, *flags.split()], **quiet) as server:
        try:
            while not _is_ready(port):
                assert server.poll() is None, f"llama-server could not load {path}"
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.terminate()


def _is_ready(port):
    with suppress(httpx2.TransportError):
        return httpx2.get(f"http://127.0.0.1:{port}/health", trust_env=False).is_success
    return False
