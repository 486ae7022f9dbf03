"""The Python examples of the README and of docs/ run. The blocks of a page share one namespace."""

import re

import pytest

from tests.manual import BLOCK, PAGES, hub, runPage, writeTorchWeights  # noqa: F401 - hub is a fixture
from tests.support import ROOT, python

ALONE = re.compile(r"^```py\n(.*?)^```$", re.MULTILINE | re.DOTALL)  # an example that needs a process of its own


@pytest.mark.usefixtures("hub")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, device, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    writeTorchWeights()
    runPage(page, withTorch=False)


def test_examples_that_need_a_process_of_their_own_run(device):
    """tests/distributed/test_jobs.py starts that of distributed.md."""
    found = {page.name: blocks for page in ROOT.glob("docs/*.md") if (blocks := ALONE.findall(page.read_text("utf-8")))}
    assert found.keys() == {"arrayapi.md", "distributed.md"}
    python("".join(found["arrayapi.md"]) + "assert reduced.device == X.device", SCIPY_ARRAY_API="1")


def test_the_readme_links_every_page_and_no_link_is_broken():
    pages, linked = [ROOT / "README.md", *ROOT.glob("docs/*.md")], {}
    for page in pages:
        targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", BLOCK.sub("", page.read_text("utf-8")))
        linked[page] = {(page.parent / target).resolve() for target in targets}
    assert [path for paths in linked.values() for path in paths if not path.exists()] == []
    assert set(pages[1:]) <= linked[pages[0]]


def test_every_link_to_a_section_finds_it():
    def sections(page):
        titles = re.findall(r"(?m)^#+ (.*)", BLOCK.sub("", page.read_text("utf-8")))
        return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}

    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target, section in re.findall(r"\]\((?!https?:)([^)#]*)#([^)]+)", page.read_text("utf-8")):
            assert section in sections(page.parent / target if target else page), (page.name, target)


def test_the_pages_are_found():
    assert ROOT / "docs/extending.md" in PAGES
