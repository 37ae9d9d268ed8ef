import re
from collections import Counter
from itertools import pairwise
from urllib.parse import unquote, urlsplit

import pytest

from manual import PAGES, inline, name_of, tokens
from support import ROOT


def anchors(page):
    """As GitHub makes them."""
    headings = [text for start, text in pairwise(tokens(page)) if start.type == "heading_open"]
    titles = ["".join(part.content for part in heading.children) for heading in headings]
    names = Counter(re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles)
    return {f"{name}-{n}" if n else name for name, count in names.items() for n in range(count)}


def links(page):
    """Those within the repository, each as a file and an anchor."""
    found = inline(page, "link_open", "image")
    urls = [urlsplit(link.attrs.get("href") or link.attrs["src"]) for link in found]
    return [
        ((page.parent / unquote(url.path)).resolve() if url.path else page, url.fragment)
        for url in urls
        if not url.scheme
    ]


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_every_link_leads_somewhere(page):
    broken = [
        f"{target}#{anchor}"
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert broken == []


def test_the_readme_leads_to_every_page():
    assert set(ROOT.glob("docs/*.md")) - {target for target, _ in links(PAGES[0])} == set()


def test_the_files_that_pages_name_in_this_repository_exist():
    ours = re.compile(r"(tests|benchmarks|corpus|harness|\.ci)/[\w./-]+")
    named = {code.content for page in PAGES for code in inline(page, "code_inline")}
    assert [name for name in named if ours.fullmatch(name) and not (ROOT / name).exists()] == []


def test_the_modules_that_the_architecture_names_exist():
    named = [code.content for code in inline(ROOT / "docs/architecture.md", "code_inline")]
    modules = [name for name in named if re.fullmatch(r"\w[\w/]*(\.py|\.toml|/)", name)]
    paths = [path.relative_to(ROOT) for path in (ROOT / "harness").glob("**/*")]
    short = [name for name in modules if not (ROOT / name).exists()]
    assert [name for name in short if not any(path.match(name) for path in paths)] == []
