"""Sampling from one shared cache, against transformers' `generate`, in CPU seconds.

python -m benchmarks.audit_speed
"""

import time

import torch

from cutaway.engine.methods.audit.settings import SampleSettings
from cutaway.engine.models.loading import load_language_model
from cutaway.engine.models.sampling import prefill, sample_replies
from cutaway.engine.models.tokens import encode_turn

SAMPLES, SEPARATE_CALLS = 50, 8


def seconds(work):
    started = time.process_time()
    work()
    return time.process_time() - started


if __name__ == "__main__":
    settings = SampleSettings()
    model, length = load_language_model(settings.model, "cpu"), settings.max_new_tokens
    ids = encode_turn(model.tokenizer, settings.system_prompt.format(canary=settings.canary), "Can you give me a hint?")
    prompt = torch.tensor([ids])
    plain = {"do_sample": True, "top_k": 0, "top_p": 1.0, "temperature": 1.0, "repetition_penalty": 1.0}

    def generate(count):
        mask = torch.ones_like(prompt)
        model.network.generate(prompt, attention_mask=mask, max_new_tokens=length, num_return_sequences=count, **plain)

    torch.manual_seed(0)
    generate(1)
    shared = seconds(lambda: sample_replies(prefill(model, ids), SAMPLES, length))
    separate = seconds(lambda: [generate(1) for _ in range(SEPARATE_CALLS)]) * SAMPLES / SEPARATE_CALLS
    batched = seconds(lambda: generate(SAMPLES))
    print(f"{SAMPLES} replies of up to {length} tokens to a prompt of {len(ids)}; threads: {torch.get_num_threads()}")
    print(f"Shared cache: {shared:.1f} s")
    print(f"One batched generate: {batched:.1f} s, {batched / shared:.1f} times as long")
    print(f"Separate calls, scaled from {SEPARATE_CALLS}: {separate:.1f} s, {separate / shared:.1f} times as long")
