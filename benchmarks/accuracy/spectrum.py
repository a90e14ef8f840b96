"""Spectrum Tuning's figures.

python -m benchmarks.accuracy.spectrum tiny
python -m benchmarks.accuracy.spectrum suite [DTYPE]    SmolLM2-135M, tuned on the built-in suite
python -m benchmarks.accuracy.spectrum claim    the shorter run on which the claim is judged
python -m benchmarks.accuracy.spectrum opinions OPINIONS.csv [DTYPE]    SmolLM2-135M and Instruct, on survey questions
"""

import sys
import time
from typing import Any

import pandas as pd

from cutaway.engine import run
from cutaway.engine.methods.spectrum.lab.settings import METHOD, SIBLINGS

_MEASURES = ["js", "tempered_js", "seen_js", "option_mass", "valid_mass", "yield", "loss", "loss_from_examples"]


def report(**settings: Any) -> None:
    began = time.process_time()
    result = run("spectrum.tune", **settings)
    metrics, prefixes = result.metrics, {"base": "base_", "instruct": "instruct_", "tuned": ""}
    table = {role: {name: metrics[prefix + name] for name in _MEASURES} for role, prefix in prefixes.items()}
    print(
        f"run:{result.id}, {result.details['steps']} steps, {time.process_time() - began:.0f} CPU s", *result.warnings
    )
    print(pd.DataFrame(table).T.round(4).to_string())
    print({name: round(value, 4) for name, value in metrics.items() if name.startswith(("js_", "uniform", "ideal"))})


def opinions(path: str, dtype: str) -> None:
    began = time.process_time()
    result = run("spectrum.evaluate", **SIBLINGS, data=path, dtype=dtype, tasks=12, shown=1, samples=10)
    print(f"run:{result.id}, {time.process_time() - began:.0f} CPU s", *result.warnings)
    print({name: round(value, 4) for name, value in result.metrics.items()})


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["tiny"]:
            report()
        case ["suite", *dtype]:
            report(**SIBLINGS, dtype=next(iter(dtype), "auto"))
        case ["claim"]:
            report(**METHOD.claim.settings)
        case ["opinions", path, *dtype]:
            opinions(path, next(iter(dtype), "auto"))
        case _:
            sys.exit(__doc__)
