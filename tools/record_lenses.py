"""Makes the recorded runs that the Lenses page opens on.

python -m tools.record_lenses [RECORDING …]
"""

import sys

from cutaway.pages.lenses import RECORDINGS
from tools.record import record

if __name__ == "__main__":
    for recording in RECORDINGS:
        if recording.id in (sys.argv[1:] or [recording.id]):
            record(recording)
