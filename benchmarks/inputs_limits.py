"""How soon a file just past each limit is refused: python -m benchmarks.inputs_limits"""

import sys
import tempfile
from pathlib import Path

from tests.support.oversized import FILES, refusal

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for each in sys.argv[1:] or FILES:
            seconds, message = refusal(each, Path(scratch))
            print(f"{seconds:5.2f} s  {message}", flush=True)
