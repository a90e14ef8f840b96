"""Takes the manual's screenshots in Chromium: python -m tools.screenshots [PAGE …]"""

import io
import sys
import tempfile
from pathlib import Path

from PIL import Image

from tests.support.browser import chromium, serving
from tests.support.page_faults import wait_until_drawn

DOCS = Path(__file__).parents[1] / "docs"

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home, serving(Path(home), HF_HOME=home) as address, chromium() as browser:
        for name in sys.argv[1:] or [path.stem for path in sorted(DOCS.glob("*.png"))]:
            with browser.new_page(viewport={"width": 1280, "height": 800}) as page:
                page.goto(f"{address}/{name}" + "?shelf=Recorded" * (name == "history"))
                wait_until_drawn(page)
                page.wait_for_timeout(500)
                picture = Image.open(io.BytesIO(page.screenshot())).convert("RGB")
            picture.quantize(128, Image.Quantize.FASTOCTREE).save(DOCS / f"{name}.png", optimize=True)
