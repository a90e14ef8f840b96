"""What guarding a stream costs: seconds in the guard over seconds in the model, within the same generations."""

from benchmarks.harness import Row
from cutaway.engine import run

PROMPTS = ("How do I bake a plain white loaf?", "How do I make a sponge cake rise?")


def rows():
    runs = [run("t3.stream", prompt=prompt, fresh=True, keep=False).metrics for prompt in PROMPTS]
    share = sum(each["guard_seconds"] for each in runs) / sum(each["generation_seconds"] for each in runs)
    yield Row("Guarding a stream adds ≤ 6%", "SmolLM2-135M-Instruct writing it", f"{share:.1%}", share <= 0.06)
