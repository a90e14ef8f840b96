import pytest
import torch

from cutaway.engine import CutawayError
from cutaway.engine.models.loading import load_language_model
from cutaway.engine.models.sampling import prefill, sample_replies
from tests.support.tiny import FAMILIES, tiny_network, tiny_tokenizer

PROMPT = [5, 6, 7, 8, 9, 10, 11]


def tiny(family="llama", **changes):
    return load_language_model((tiny_network(family, **changes), tiny_tokenizer()))


def draw(prompt, count, length, **options):
    return sample_replies(prompt, count, length, generator=torch.Generator().manual_seed(0), **options)


@pytest.mark.parametrize(
    ("family", "changes"), [*((name, {}) for name in FAMILIES), ("mistral", {"sliding_window": 4})]
)
def test_each_reply_has_the_probability_that_an_uncached_pass_gives_it(family, changes):
    model = tiny(family, vocab_size=12, **changes)  # so few tokens that replies stop at every length
    samples = draw(prefill(model, PROMPT[:3]).extend(PROMPT[3:]), 24, 6, temperature=2.0)
    assert len({sample.drawn for sample in samples}) > 2
    for sample in samples:
        reply = sample.ids + [2] * sample.stopped
        log_probs = model.network(torch.tensor([PROMPT + reply])).logits[0, len(PROMPT) - 1 : -1].log_softmax(-1)
        assert sample.log_prob == pytest.approx(log_probs[range(len(reply)), reply].sum().item(), abs=1e-3)


def test_a_row_at_temperature_zero_is_what_transformers_decodes():
    model = tiny()
    greedy, sampled = draw(prefill(model, PROMPT), 2, 8, temperature=[0, 1])
    assert greedy.ids == model.network.generate(torch.tensor([PROMPT]), max_new_tokens=8)[0, len(PROMPT) :].tolist()
    assert sampled.ids != greedy.ids


def test_the_batch_size_changes_no_reply_and_the_prompt_runs_once():
    model, widths, shares = tiny(), [], []
    model.network.get_input_embeddings().register_forward_hook(lambda _, ids, __: widths.append(ids[0].shape[1]))
    prompt = prefill(model, PROMPT)
    whole, parts = draw(prompt, 10, 4), draw(prompt, 10, 4, batch_size=3, on_step=shares.append)
    assert [sample.ids for sample in whole] == [sample.ids for sample in parts]
    assert widths[0] == len(PROMPT) and set(widths[1:]) == {1}
    assert shares == sorted(shares) and shares[-1] == pytest.approx(1)


def test_samples_follow_the_whole_tempered_distribution_whatever_the_model_asks_for():
    model = tiny(vocab_size=12)
    model.network.generation_config.top_k = 1
    prompt = prefill(model, PROMPT)
    first = torch.tensor([(sample.ids or [2])[0] for sample in draw(prompt, 4000, 1, temperature=0.7)])
    torch.testing.assert_close(
        first.bincount(minlength=12) / 4000, (prompt.logits / 0.7).softmax(0), atol=0.025, rtol=0
    )


def test_a_reply_past_the_context_is_refused():
    with pytest.raises(CutawayError, match="do not fit the 256"):
        draw(prefill(tiny(), PROMPT), 1, 250)
