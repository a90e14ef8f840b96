"""GLASS on a real image model: reward against calls, and the spread of posterior draws.

python -m benchmarks.accuracy.glass_images [curve] [posterior] [--samples N] [--model ID]

With no options these are the two runs that ship. On one core with fast bfloat16 they take about 7 minutes and 1.
"""

import argparse

from cutaway.engine import run
from cutaway.engine.methods.glass.lab.settings import METHOD

TABLES = {"curve": ("curve", "gains"), "posterior": ("comparison",)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("studies", nargs="*", default=list(TABLES))
    parser.add_argument("--samples", type=int, help="searches for each point of the curve, or posterior draws")
    parser.add_argument("--model")
    options = vars(parser.parse_args())
    for study in options.pop("studies"):
        recording = next(each for each in METHOD.recordings if each.id == f"glass-image-{study}")
        changes = {name: value for name, value in options.items() if value}
        result = run(recording.experiment, keep=False, **{**recording.settings, **changes})
        for table in TABLES[study]:
            print(result.tables[table].round(3).to_string(index=False), flush=True)
