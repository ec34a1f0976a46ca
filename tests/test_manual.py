import re
from pathlib import Path

import pytest

from tilecast.backends.cpu.targets import TARGETS, runnable_targets

ROOT = Path(__file__).parents[1]
README, PAGES = ROOT / "README.md", sorted((ROOT / "docs").glob("*.md"))


def run_examples(page):
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)), names)
    return names


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", it).lower().replace(" ", "-") for it in headings}


def test_the_listings_of_the_architecture_are_real(tmp_path, monkeypatch):
    if "avx2" not in (target.name for target in runnable_targets()):
        pytest.skip("the listings are for AVX2")
    monkeypatch.setenv("TILECAST_TILE", "avx2")
    monkeypatch.setenv("TILECAST_DUMP", str(tmp_path))
    page = ROOT / "docs" / "architecture.md"
    texts = [run_examples(page)["program"].explain()]
    texts += (path.read_text() for path in tmp_path.glob("*/*.ir"))
    real = re.sub(r"  # .*", "", "\n".join(texts) + "\n")
    listings = re.findall(r"```text\n(.*?)```", page.read_text(), re.DOTALL)
    assert len(listings) == 5 and [it for it in listings if it not in real] == []


@pytest.mark.parametrize("name", ["programs.md", "deploying.md"])
def test_examples_that_check_themselves(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_examples(ROOT / "docs" / name)


def test_every_target_is_listed():
    text = (ROOT / "docs" / "architecture.md").read_text()
    for target in TARGETS:
        assert f"| `{target.name}` | {target.rows} x {target.columns} |" in text


def test_the_readme_lists_every_page():
    assert [it.name for it in PAGES if f"](docs/{it.name}) |" not in README.read_text()] == []


def test_links_lead_somewhere():
    broken = []
    for page in (README, ROOT / "examples" / "README.md", *PAGES):
        for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                broken.append(f"{page.name} links to {path}#{anchor}")
    assert broken == []
