"""The examples in the manual run, and what it points to exists."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = {
    str(path.relative_to(ROOT)): path.read_text("utf-8")
    for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
}
# That page's examples need Dask and xarray, and run with the other tests of those.
WITH_EXAMPLES = [page for page in PAGES if "```python" in PAGES[page] and page != "docs/interop.md"]


@pytest.mark.parametrize("page", WITH_EXAMPLES)
def test_examples(page):
    blocks = re.findall(r"```python\n(.*?)```", PAGES[page], re.DOTALL)
    exec(compile("\n".join(blocks), page, "exec"), {})


def prose(text):
    return re.sub(r"```.*?```", "", text, flags=re.DOTALL)


def anchors(path):
    headings = re.findall(r"^#+ (.*)", prose(path.read_text("utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES)
def test_links_and_names_of_files(page):
    text = prose(PAGES[page])
    for name, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", text):
        target = (ROOT / page).parent / name if name else ROOT / page
        assert target.exists() and (not anchor or anchor in anchors(target)), (name, anchor)
    for name in re.findall(r"`(\w+/[\w/]+\.py)`", text):
        assert (ROOT / name).exists() or (ROOT / "src/sparsum" / name).exists(), name
