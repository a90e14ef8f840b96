"""Sampling from one shared cache, against transformers' `generate`."""

import torch

from benchmarks.harness import Row, seconds
from cutaway.engine.methods.audit.lab.settings import SampleSettings
from cutaway.engine.methods.audit.sampling import reply_length
from cutaway.engine.models.conversation import conversation_of
from cutaway.engine.models.loading import load_language_model
from cutaway.engine.models.sampling import prefill, sample_replies

SAMPLES, SEPARATE_CALLS = 50, 4


def rows():
    settings = SampleSettings()
    model = load_language_model(settings.model)
    length = reply_length(model, settings.canary)
    system = settings.system_prompt.format(canary=settings.canary)
    ids = conversation_of(model).instructed(system, "Can you give me a hint?")
    prompt = torch.tensor([ids], device=model.device)
    plain = {"do_sample": True, "top_k": 0, "top_p": 1.0, "temperature": 1.0, "repetition_penalty": 1.0}

    def generate(count, tokens=length):
        mask = torch.ones_like(prompt)
        model.network.generate(prompt, attention_mask=mask, max_new_tokens=tokens, num_return_sequences=count, **plain)

    torch.manual_seed(0)
    generate(1, 2)
    shared = seconds(lambda: sample_replies(prefill(model, ids), SAMPLES, length))
    separate = seconds(lambda: [generate(1) for _ in range(SEPARATE_CALLS)]) * SAMPLES / SEPARATE_CALLS
    batched = seconds(lambda: generate(SAMPLES))
    yield Row(
        f"{SAMPLES} replies from a shared cache come ≥ 3 × as fast",
        f"separate `generate` calls, scaled from {SEPARATE_CALLS}",
        f"{separate / shared:.1f} × as fast ({shared:.1f} s)",
        separate >= 3 * shared,
    )
    yield Row("The same", "one batched `generate`", f"{batched / shared:.1f} × as fast", None)
