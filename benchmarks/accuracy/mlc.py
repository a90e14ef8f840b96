"""MLC's figures. Each NAME=VALUE changes a setting, with VALUE in JSON or as plain text.

python -m benchmarks.accuracy.mlc generated [NAME=VALUE …]
python -m benchmarks.accuracy.mlc real PROMPTS.csv [NAME=VALUE …]    pythia-70m, with LoRA
"""

import json
import sys
import time
from typing import Any

from cutaway.engine import run
from cutaway.engine.methods.mlc.lab.settings import METHOD


def report(usual: dict[str, Any], changes: list[str]) -> None:
    began = time.process_time()
    settings = usual | {name: _value(text) for name, _, text in (change.partition("=") for change in changes)}
    result = run("mlc.train", **settings)
    print(
        f"run:{result.id}, {result.details['steps']} steps, {time.process_time() - began:.0f} CPU s", *result.warnings
    )
    rates = result.tables["rates"]
    for measure in ("declined", "wrongly_declined", "right"):
        table = rates.pivot_table(measure, "method", "language", sort=False)
        print(measure, (100 * table).round(1).to_string(), sep="\n")
    print({name: round(value, 3) for name, value in result.metrics.items() if "_gain" in name or "_net" in name})


def _value(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["generated", *changes]:
            report({}, changes)
        case ["real", path, *changes]:
            report(dict(METHOD.recordings[0].settings) | {"data": path}, changes)
        case _:
            sys.exit(__doc__)
