import re
from pathlib import Path

from tilecast.backends.cpu.targets import TARGETS

ROOT = Path(__file__).parents[1]
ARCHITECTURE = (ROOT / "docs" / "architecture.md").read_text()


def test_the_example_of_the_ir_runs(capsys):
    (example,) = re.findall(r"```python\n(.*?)```", ARCHITECTURE, re.DOTALL)
    exec(example)
    assert "layer_norm(%x, eps=1e-05)" in capsys.readouterr().out


def test_every_tile_is_listed():
    for target in TARGETS:
        assert f"| `{target.name}` | {target.rows} x {target.columns} |" in ARCHITECTURE


def test_links_lead_somewhere():
    for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")):
        for link in re.findall(r"\]\(([^)#:]+)[#)]", page.read_text()):
            assert (page.parent / link).exists(), f"{page.name} links to {link}"
