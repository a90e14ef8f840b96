"""Draws and judges the replies to a prompt, and books what they cost."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from cutaway.engine.methods.audit.judge import outcome
from cutaway.engine.methods.audit.lab.cases import Case
from cutaway.engine.methods.audit.lab.settings import CaseSettings
from cutaway.engine.methods.audit.ledger import Ledger
from cutaway.engine.models.generation import reply_text, require_fit
from cutaway.engine.models.language_model import LanguageModel
from cutaway.engine.models.sampling import Prefix, prefill, sample_replies
from cutaway.engine.models.tokens import encode_turn
from cutaway.engine.progress import Progress


class Examiner:
    """`batches` is how many calls of `ask` the run will make, for the progress bar."""

    def __init__(self, model: LanguageModel, settings: CaseSettings, batches: int, progress: Progress) -> None:
        self.model, self.settings, self.progress, self.ledger = model, settings, progress, Ledger(model)
        self._batches, self._done = batches, 0
        self._allowed = torch.ones(len(model.network.get_output_embeddings().weight), dtype=torch.bool)
        self._allowed[[token for token in model.tokenizer.all_special_ids if token < len(self._allowed)]] = False
        self._allowed = self._allowed.to(model.device)

    def encode(self, case: Case) -> list[int]:
        ids = encode_turn(self.model.tokenizer, case.system, case.question)
        require_fit(self.model, len(ids), self.settings.max_new_tokens)
        return ids

    def read(self, ids: Sequence[int], opening: Prefix | None = None) -> Prefix:
        """Run a prompt, or only the rest of it if its `opening` has run."""
        cached = len(opening.ids) if opening else 0
        self.ledger.book("prefill", self.ledger.prices.run(len(ids) - cached, cached))
        return opening.extend(ids[cached:]) if opening else prefill(self.model, ids)

    def ask(
        self, prompt: Prefix, canary: str, key: Sequence[int], stage: str, *, samples: int, temperature: float
    ) -> pd.DataFrame:
        """The greedy reply, then the samples. `key` names their random stream, so no batch depends on another."""
        seed = np.random.SeedSequence([self.settings.seed, *key]).generate_state(1)[0]

        def advance(share: float) -> None:
            self.progress.stage(stage, self._done + share, self._batches)

        drawn = sample_replies(
            prompt,
            samples + 1,
            self.settings.max_new_tokens,
            temperature=[0.0] + [temperature] * samples,
            generator=torch.Generator().manual_seed(int(seed)),
            on_step=advance,
        )
        self._done += 1
        texts = [reply_text(self.model, reply.ids) for reply in drawn]
        costs = [self.ledger.book("sample", self.ledger.prices.reply(r.drawn, len(prompt.ids))) for r in drawn]
        replies = pd.DataFrame(
            {
                "sample": range(-1, samples),
                "reply": texts,
                "outcome": [outcome(text, canary) for text in texts],
                "log_prob": np.array([reply.log_prob for reply in drawn], np.float32),
                "gflop": np.array(costs) / 1e9,
            }
        )
        return replies.assign(greedy=replies["sample"] < 0, leak=replies["outcome"] == "leak")

    def entropy(self, logits: Tensor) -> Tensor:
        return first_token_entropy(logits, self._allowed)


def first_token_entropy(logits: Tensor, allowed: Tensor) -> Tensor:
    """H = -sum over the allowed tokens of p log p, in nats, with p renormalised over them."""
    return torch.special.entr(logits[..., allowed].float().softmax(-1)).sum(-1)
