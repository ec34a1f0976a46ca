"""docs/inspecting.md runs, and shows what it gives."""

import logging
import re
from pathlib import Path
from unittest.mock import patch

import pytest
import torch

import tilecast as tc
from tilecast.backends.cuda.opening import INTERPRET

PAGE = (Path(__file__).parents[2] / "docs" / "inspecting.md").read_text()
EXAMPLES = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)


@pytest.fixture
def run(tmp_path, monkeypatch, caplog):
    """Runs examples as the file model.py, and undoes what they set for the process."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TILECAST_DUMP", "")
    caplog.set_level(logging.NOTSET, "tilecast")

    def run_examples(examples):
        names = {"__name__": "model"}
        (tmp_path / "model.py").write_text(source := "\n".join(examples))
        with patch("logging.basicConfig"):
            exec(compile(source, str(tmp_path / "model.py"), "exec"), names)
        return names

    return run_examples


def test_the_examples_give_what_the_page_says(run, tmp_path, capsys, caplog):
    run(EXAMPLES)
    assert f"```\n{capsys.readouterr().out.splitlines()[-1]}\n```" in PAGE
    for stage in re.findall(r"^\| `([a-z ]+)` \|", PAGE, re.MULTILINE):
        assert re.search(rf"{stage} \d+\.\d+ s", caplog.text)
    (folder,) = (tmp_path / "dump").iterdir()
    assert folder.name == "compile-001"
    for pattern in re.findall(r"^\| `(\S+\.(?:ir|ll))`", PAGE, re.MULTILINE):
        assert list(folder.glob(pattern)), pattern


@pytest.mark.parametrize(
    "options", [{"mesh": tc.Mesh((2, 2))}, {"device": "cuda"}], ids=["mesh", "cuda"]
)
def test_other_back_ends_give_the_same_near_miss(run, options, monkeypatch):
    if "device" in options:
        pytest.importorskip("triton")
    if not torch.cuda.is_available():
        monkeypatch.setenv(INTERPRET, "1")
    names = run(EXAMPLES[:1])
    last = tc.compile(names["model"], (names["x"],), **options).explain().splitlines()[-1]
    assert f"```\n{last}\n```" in PAGE
