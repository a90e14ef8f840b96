"""Every method's fixtures are loaded for every test, so of two with one name, the later would silently serve both."""

import re
from collections import Counter
from pathlib import Path


def test_no_two_shared_fixtures_have_one_name():
    files = [Path(__file__).with_name("conftest.py"), *Path(__file__).parent.glob("methods/*/fixtures.py")]
    sources = "".join(file.read_text(encoding="utf-8") for file in files)
    names = Counter(re.findall(r"@pytest\.fixture.*\ndef (\w+)", sources))
    assert names and [name for name, count in names.items() if count > 1] == []
