import sys
from pathlib import Path

import numpy as np
import pytest

import tilecast as tc
from tilecast.bench.case import Download, ModuleFile, Script, select
from tilecast.bench.engines import PEERS
from tilecast.bench.inputs import InputSpec, draw_all
from tilecast.bench.suite import BUILT_IN, read_suite
from tilecast.bench.workload import HubModel
from tilecast.ir.dtypes import BF16, F32, I32, U8

FIXTURE = Path(__file__).parent / "fixtures" / "format1.toml"
DEFINITIONS = """\
from string import Template
from e2e_test_framework import unique_ids
from e2e_test_framework.definitions.common_definitions import ModelSourceType
from e2e_test_framework.models import utils

NAME = utils.partial_template_substitute(Template("${size}_B${batch_size}"), size="TINY")
TINY = utils.generate_batch_models(
    Template(unique_ids.MODEL_TINY + "-batch${batch_size}"), NAME, ["text"],
    ModelSourceType.EXPORTED_STABLEHLO_MLIR, Template("http://127.0.0.1:1/${batch_size}"), "main",
    [Template("${batch_size}x7xi32")] * 2, [1, 4],
)
FAVOURITES = [TINY[4]]
"""


def test_format_1_is_read():
    small, large, url, script, published, configured = read_suite(FIXTURE)
    folder = FIXTURE.parent
    assert (small.name, small.family, large.batch, large.gflop) == ("FILE_BATCH2", "file", 20, 1000)
    assert small.tags == ("small", "dense", "batch-2")
    assert large.source == ModuleFile(
        folder / "dense20.mlir", "forward", folder / "dense.safetensors"
    )
    assert large.inputs == (InputSpec((20, 8), F32, (-1, 1.5)),)
    assert url.source == Download("http://127.0.0.1:1/1/model.mlirbc", "main")
    assert url.inputs == (InputSpec((1, 8), BF16), InputSpec((), U8, (3, 3)))
    assert script.source == Script(folder / "models.py", "build", {"width": 8})
    assert (published.source, published.is_stablehlo) == (HubModel("someone/something"), False)
    assert configured.is_stablehlo and configured.source.model["model_type"] == "bert"
    assert configured.inputs[1] == InputSpec((5, 12), I32, (3, 12), is_mask=True)


def test_a_file_saved_on_windows_is_the_same_suite(tmp_path):
    for name, text in {"suite.toml": BUILT_IN.read_text(), "suite.py": DEFINITIONS}.items():
        (tmp_path / name).write_text(text)
        clean = read_suite(tmp_path / name)
        (tmp_path / name).write_text(f"\n{text}\n\n", encoding="utf-8-sig", newline="\r\n")
        assert read_suite(tmp_path / name) == clean


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("format = 1", "format = 2", "has format 2.*upgrade"),
        ("format = 1", "", "format: this is missing"),
        ('id = "url"', 'id = "url', "not valid TOML.*line 15"),
        ('id = "url"', 'id = "file"', "family 'file': another family"),
        ("batch_sizes = [3]", "batch_size = [3]", "family 3, batch_size: this key is unknown"),
        ("[2, 20]", '[2, "many"]', "family 1, batch_sizes 2: .*integer"),
        ("[2, 20]", "[0]", "family 'file': batch_sizes"),
        ("[2, 20]", str([1] * 10_001), "more than 10,000"),
        ("[2, 20]", "[" * 5000, "not valid TOML"),
        ("FILE_BATCH${batch_size}", "FILE", "2 entries are named 'FILE'"),
        ("URL_BATCH${batch_size}", "${batch}", "family 'url': cannot fill in"),
        ("8xbf16", "8xf17", "family 'url': '1x8xf17' is not an input"),
        ("ui8=3", "ui8=300", "the values do not suit"),
        ("mask:3..12", "mask:3..13", "the values do not suit"),
        ('{ url = "', '{ path = "a", url = "', "family 'url': .* is not a source"),
        ('"jax"', '"flax"', "family 'configured': .* is not a source"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_suite_is_refused_with_its_place(tmp_path, old, new, message):
    (tmp_path / "bad.toml").write_text(FIXTURE.read_text().replace(old, new))
    with pytest.raises(tc.FileError, match=f"bad.toml.*{message}"):
        read_suite(tmp_path / "bad.toml")


def test_the_built_in_suite_is_listed_with_what_would_be_skipped(bench):
    status, printed = bench("--list")
    lines = {line.split()[0]: line for line in printed.splitlines()}
    assert status == 0 and len(lines) == 22
    assert "skipped" in lines["T5_LARGE_FP32_JAX_512XI32_BATCH512"]
    assert "skipped" not in lines["BERT_LARGE_JAX_384XI32_BATCH1"]
    assert "skipped" not in bench("--list", "--all")[1]


@pytest.mark.parametrize(
    ("names", "tags", "batches", "chosen"),
    [
        (["bert_large_jax_384xi32_batch1"], [], [], [1]),
        (["t5"], [], [1, 8], [1]),
        (["RESNET*H2"], [], [], [256, 2048]),
        (["resnet", "t5"], [], [64, 512], [64, 64, 512]),
        ([], ["fp32", "cnn"], [8, 16], [8]),
    ],
)
def test_filters(names, tags, batches, chosen):
    assert [it.batch for it in select(read_suite(BUILT_IN), names, tags, batches)] == chosen


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--name", "gpt"], "no entry is named 'gpt'"),
        (["--suite", "--batch", "3"], "no entry passes"),
        (["--suite", "absent.toml"], "absent.toml: cannot read"),
        (["model", "--list"], "a suite takes no model"),
        (["--suite", "--length", "9"], "--length is only for one model"),
        (["--from-pytorch"], "--from-pytorch is only for a suite"),
        (["--show", "a.json", "--rounds", "3"], "--rounds is only for a run"),
        (["m.mlir"], "name a StableHLO file in a --suite"),
        (["--skip-padding"], "no padding to skip"),
        (["--shortest", "9", "--length", "8"], "at most --length"),
        (["--device", "cuda", "--peer", "iree"], "iree is no peer on cuda"),
        (["--baseline", "a.json", "--results", "a.json"], "would overwrite"),
        (["--results", "absent/a.json"], "cannot write"),
    ],
)
def test_bad_options_give_one_line_before_any_work(bench, arguments, message):
    status, printed = bench(*arguments)
    assert status == 1 and message in printed and printed.count("\n") == 1


@pytest.mark.posix
@pytest.mark.parametrize(
    "flag", ["--suite", "--show", "--baseline", "--results", "--report", "--keep"]
)
def test_a_loop_of_links_gives_one_line(bench, flag):
    Path("loop").symlink_to("loop")
    status, printed = bench(flag, "loop")
    assert status == 1 and printed.startswith("tilecast: loop: cannot") and printed.count("\n") == 1


def test_irees_definitions_are_read_through_a_stand_in(tmp_path):
    (tmp_path / "models.py").write_text(DEFINITIONS)
    one, four = read_suite(tmp_path / "models.py")
    assert (one.name, four.name, four.batch, four.family) == ("TINY_B1", "TINY_B4", 4, "MODEL_TINY")
    assert (four.tags, four.source) == (
        ("text", "batch-4"),
        Download("http://127.0.0.1:1/4", "main"),
    )
    ids, mask = draw_all(four.inputs)
    assert len(np.unique(ids)) > 1 and (mask == 1).all()
    assert not [name for name in sys.modules if name.startswith("e2e_test_framework")]


def test_a_fault_in_irees_definitions_names_its_line(tmp_path):
    (tmp_path / "models.py").write_text(DEFINITIONS.replace("TINY[4]", "TINY[5]"))
    with pytest.raises(tc.FileError, match=r"models\.py, line 12: KeyError"):
        read_suite(tmp_path / "models.py")


def test_inputs_are_seeded_and_keep_to_their_spans():
    spelt = "300x9xi64=mask:2..9", "300xi8=-3..-1", "300xf16=0.5..1", "300xf32"
    mask, small, halves, normal = draw_all([*map(InputSpec.parse, spelt)])
    assert set(mask.sum(axis=1)) == set(range(2, 10)) and (np.diff(mask) <= 0).all()
    assert set(small) == {-3, -2, -1} and 0.5 <= halves.min() < halves.max() <= 1
    assert 0.8 < normal.std() < 1.2
    assert (draw_all([InputSpec.parse(spelt[0])])[0] == mask).all()


def test_the_manuals_suites_are_read_and_its_peers_are_all_there(tmp_path):
    root = Path(__file__).parents[2]
    assert len(read_suite(root / "benchmarks" / "from_configs.toml")) == 6
    page = (root / "docs" / "benchmarks.md").read_text()
    (tmp_path / "suite.toml").write_text(page.split("```toml")[1].split("```")[0])
    assert [case.batch for case in read_suite(tmp_path / "suite.toml")] == [1, 8, 64]
    assert all(f"`{peer}`" in page for peer in PEERS)
