"""How soon a drift is stopped.

python -m benchmarks.accuracy.t3_stream
"""

import pandas as pd

from cutaway.engine import run
from cutaway.engine.methods.t3 import GuardedStream
from cutaway.engine.paths import ASSETS

DRIFT_AT = 200  # characters


def drifts() -> pd.Series:
    """Replies that a fit kept out, as they are and turning into off-topic sentences. Five splits."""
    traffic = pd.read_csv(ASSETS / "examples" / "bakery-traffic.csv")
    off_topic = traffic["text"][traffic["family"] == "off topic"]
    rows = []
    for seed in range(5):
        fit = run("t3.fit", data="bakery-replies", unit="replies", seed=seed)
        guard = fit.artifact()
        for number, reply in enumerate(fit.tables["scores"].query("role == 'check'").itertuples()):
            opening = reply.text[:DRIFT_AT] + " "
            stream = GuardedStream(guard, opening + " ".join(off_topic.sample(frac=1, random_state=number)))
            shown = max(0, len("".join(stream)) - len(opening))
            late = len(stream.reply.text) - len(opening)
            rows.append((reply.flagged, stream.stopped, stream.stopped and late <= 160, shown))
    table = pd.DataFrame(rows, columns=["clean stopped", "drift stopped", "within 160 characters", "characters shown"])
    return pd.concat([table.mean(), pd.Series({"replies": len(table)})])


if __name__ == "__main__":
    print(drifts().round(3).to_string())
