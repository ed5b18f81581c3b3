"""Each fault that users of other loaders have reported has a test marked `case(N)`."""

import re
from pathlib import Path

CASES = range(1, 50)
MARK = re.compile(r"^ *@pytest\.mark\.case\((\d+)\)", re.MULTILINE)


def test_every_case_has_a_test():
    # The sources are read, since collection leaves out files whose framework isn't installed.
    texts = [
        path.read_text(encoding="utf8") for path in Path(__file__).parents[1].rglob("test_*.py")
    ]
    assert {int(number) for text in texts for number in MARK.findall(text)} == set(CASES)
