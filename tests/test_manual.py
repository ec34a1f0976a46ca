import re
from pathlib import Path

import pytest

from tilecast.backends.cpu.targets import TARGETS

ROOT = Path(__file__).parents[1]
README, PAGES = ROOT / "README.md", sorted((ROOT / "docs").glob("*.md"))


def run_examples(page):
    exec("\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)), {})


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", it).lower().replace(" ", "-") for it in headings}


def test_the_example_of_the_ir_runs(capsys):
    run_examples(ROOT / "docs" / "architecture.md")
    assert "layer_norm(%x, eps=1e-05)" in capsys.readouterr().out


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
