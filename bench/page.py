"""Writes figures into the manual. A region there lies between the lines `<!-- NAME -->` and `<!-- /NAME -->`."""

import argparse
import os
import platform
import re
import subprocess
from contextlib import suppress
from datetime import date
from pathlib import Path

from gpublas._files import writeAtomically

ROOT = Path(__file__).resolve().parents[1]
PAGES = ("docs/performance.md", "README.md")


def addOption(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--publish", action="store_true", help="write the figures into docs/performance.md")


def fill(name: str, text: str) -> None:
    region = re.compile(f"(?<=<!-- {name} -->\n).*?(?=<!-- /{name} -->)", re.DOTALL)
    for path in (ROOT / page for page in PAGES):
        page, count = region.subn(lambda _: f"\n{text.strip()}\n\n", path.read_text(encoding="utf-8"))
        if count:
            writeAtomically(path, page.encode())
            return
    raise ValueError(f"none of {', '.join(PAGES)} has a region called {name}")


def show(name: str, table: str, device: str, threads: int, publish: bool) -> None:
    """For a command that makes one table."""
    where = "the GPU of " * (device == "cuda") + f"{hardware()}, with {threads} thread{'s' * (threads > 1)}"
    print(text := f"Measured on {date.today()} at {commit()}, on {where}.\n\n{table}")
    if publish:
        fill(name, text)


def hardware() -> str:
    """The family and model too, since a virtual machine's name for its processor may say little."""
    processor = platform.processor()
    with suppress(OSError, KeyError):
        facts = dict(re.findall(r"(?m)^(.+?)\s*: (.*)", Path("/proc/cpuinfo").read_text()))
        processor = f"{facts['model name']}, family {facts['cpu family']} model {facts['model']}"
    return f"{processor} ({platform.machine()}, {os.cpu_count()} logical cores)"


def commit() -> str:
    with suppress(OSError, subprocess.CalledProcessError):
        command = ["git", "rev-parse", "--short", "HEAD"]
        return subprocess.run(command, cwd=ROOT, check=True, capture_output=True, text=True).stdout.strip()
    return "an unknown commit"
