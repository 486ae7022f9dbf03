import re

from tests.support import ROOT, python

SCRIPT = ROOT / "examples" / "digits.py"


def test_the_demo_learns(device):
    done = python(SCRIPT.read_text())
    found = re.fullmatch(rf"device: {device}, held-out accuracy: ([\d.]+)%\n", done.stdout)
    assert float(found[1]) >= 96


def test_the_readme_shows_the_demo():
    assert SCRIPT.read_text().partition("\n\n")[2] in (ROOT / "README.md").read_text("utf-8")
