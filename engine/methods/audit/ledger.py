"""What model calls cost, in floating-point operations."""

from collections import Counter
from dataclasses import dataclass

import pandas as pd

from cutaway.engine.models.language_model import LanguageModel

ACCOUNTS = ("prefill", "optimise", "sample")


@dataclass(frozen=True)
class Prices:
    """One token with s tokens of context costs 2 W + 4 L d s, and one position's logits cost 2 d V."""

    per_token: float
    per_context: float
    per_logits: float

    @classmethod
    def of(cls, model: LanguageModel) -> "Prices":
        config = model.config
        experts = next(filter(None, (getattr(config, n, 0) for n in ("num_local_experts", "num_experts"))), 1)
        active = (getattr(config, "num_experts_per_tok", None) or experts) / experts
        weights = sum(
            weight.numel() * (active if (weight.ndim == 3 and len(weight) == experts) or ".experts." in name else 1)
            for name, weight in model.blocks.named_parameters()
            if weight.ndim > 1
        )
        heads = config.num_attention_heads
        width = heads * (getattr(config, "head_dim", None) or config.hidden_size // heads)
        head = model.network.get_output_embeddings().weight
        return cls(2 * weights, 4 * len(model.blocks) * width, 2 * head.numel())

    def run(self, tokens: int, cached: int, logits: int = 1) -> float:
        """`tokens` in one pass, after `cached` others. A pass scores every pair of them, and masks afterwards."""
        return tokens * (self.per_token + self.per_context * (cached + tokens)) + logits * self.per_logits

    def reply(self, drawn: int, prompt: int) -> float:
        """The first token comes from the prompt's own logits, and the last one never runs."""
        return sum(self.run(1, prompt + step) for step in range(drawn - 1))


class Ledger:
    def __init__(self, model: LanguageModel) -> None:
        self.prices = Prices.of(model)
        self.flops: Counter[str] = Counter()

    def book(self, account: str, flops: float) -> float:
        self.flops[account] += int(flops)
        return flops

    def table(self) -> pd.DataFrame:
        return pd.DataFrame({"account": ACCOUNTS, "gflop": [self.flops[account] / 1e9 for account in ACCOUNTS]})
