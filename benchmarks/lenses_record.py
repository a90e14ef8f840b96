"""Makes the recorded runs that the Lenses page opens on.

python -m benchmarks.lenses_record [RECORDING …]
"""

import sys

from benchmarks.record import record
from cutaway.pages.lenses.recordings import RECORDINGS

if __name__ == "__main__":
    for recording in RECORDINGS:
        if recording.id in (sys.argv[1:] or [recording.id]):
            record(recording)
