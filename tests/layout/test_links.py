"""The manual's links lead to files and headings that exist."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def links(page):
    targets = re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page)))
    return [target for target in targets if "://" not in target]


def anchors(page):
    """As GitHub spells them."""
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(page, link):
    name, _, anchor = link.partition("#")
    target = page.parent / name if name else page
    return target.exists() and (not anchor or anchor in anchors(target))


def test_links_resolve():
    assert [f"{page.name}: {link}" for page in PAGES for link in links(page) if not resolves(page, link)] == []
    assert resolves(PAGES[0], "docs/architecture.md#layers")
    assert not resolves(PAGES[0], "docs/architecture.md#no-such-heading")


def test_the_readme_leads_to_every_page():
    linked = {ROOT / link.partition("#")[0] for link in links(PAGES[0])}
    assert [page.name for page in PAGES[1:] if page not in linked] == []


def test_paths_of_the_tree_that_the_manual_names_exist():
    path = r"`((?:src|tests|tools|cmake|include|examples|packaging|web|\.ci)/[\w./-]*)`"
    named = [(page, name) for page in PAGES for name in re.findall(path, prose(page))]
    assert named
    assert [f"{page.name}: {name}" for page, name in named if not (ROOT / name).exists()] == []
