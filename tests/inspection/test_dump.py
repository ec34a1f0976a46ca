import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import llvmlite.binding as llvm
import numpy as np
import pytest
from graph_support import ROWS, build, native

import tilecast as tc
from tilecast.backends.cpu import jit, kernel_cache
from tilecast.backends.cuda.opening import INTERPRET
from tilecast.inspection import dump
from tilecast.ir import ops
from tilecast.ir.dtypes import F32, I32

WEIGHTS = {"w": np.ones((8, 8), F32)}


def layer(x):
    x = ops.matmul(x, ops.Weight("w", F32, (8, 8))())
    return x * ops.rsqrt(ops.mean(x * x) + 1e-6)


def compile_layers(**options):
    return native(build(lambda x: layer(layer(x)), (ROWS, 8)), weights=WEIGHTS, **options)


def files_in(folder):
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_text() for path in paths}


def passes_in(folder):
    return {path.stem[3:]: path.read_text() for path in sorted(folder.glob("*.ir"))}


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("TILECAST_DUMP", str(tmp_path / "new" / "dump"))
    return tmp_path / "new" / "dump"


def test_the_ir_is_written_after_each_pass(root):
    compile_layers()
    (folder,) = root.iterdir()
    numbers = [int(path.name[:2]) for path in sorted(folder.glob("*.ir"))]
    assert numbers == list(range(len(numbers)))
    passes = passes_in(folder)
    assert list(passes)[:3] == ["captured", "decompose", "tidy_and_recognise"]
    assert "rsqrt(" in passes["captured"] and "rms_norm(" not in passes["captured"]
    assert "# recognise_norm fired 2x" in passes["tidy_and_recognise"]
    assert "rms_norm(" in passes["tidy_and_recognise"]
    assert "# recipe of w" in passes["extract_recipes"]
    assert passes["fuse"].count("= fused(") == 4


def test_each_distinct_kernel_is_written_with_what_it_calls(root):
    compile_layers()
    kernels = files_in(root / "compile-001" / "kernels")
    assert [name for name in kernels if name[0].isdigit()] == [
        "00-packed_matmul.ll",
        "01-rms_norm.ll",
    ]
    assert kernels["01-rms_norm.ll"].startswith("; graph(")
    functions = [it for text in kernels.values() for it in llvm.parse_assembly(text).functions]
    defined = {it.name for it in functions if not it.is_declaration}
    called = {it.name for it in functions if it.is_declaration and not it.name.startswith("llvm.")}
    assert called and called <= defined


def test_kernels_from_the_cache_are_written_too(root, monkeypatch):
    compile_layers()
    monkeypatch.delattr(jit, "emit_object")
    compile_layers()
    monkeypatch.setattr(kernel_cache, "_loaded", {})  # as in a new process
    compile_layers()
    cold, from_memory, from_disk = map(files_in, sorted(root.iterdir()))
    assert cold == from_memory == from_disk


def test_triton_source_is_written_at_every_compile(root, monkeypatch):
    pytest.importorskip("triton")
    if not pytest.importorskip("torch").cuda.is_available():
        monkeypatch.setenv(INTERPRET, "1")
    for number in 1, 2:
        compile_layers(device="cuda")
        assert "cublas_matmul" in passes_in(root / f"compile-00{number}")["lower_products"]
        ((name, source),) = files_in(root / f"compile-00{number}" / "kernels").items()
        assert name == "00-rms_norm.py" and "\ndef rms_norm(" in source
        compile(source, name, "exec")


def test_passes_on_a_region_are_part_of_the_outer_pass(root):
    branch = ops.Case((build(lambda x: x * ops.rsqrt(ops.mean(x * x) + 1), (ROWS, 8)),))
    native(build(branch, ((), I32), (ROWS, 8)))
    assert len(list(root.glob("*/*-fuse.ir"))) == 1
    assert "# recognise_norm fired 1x" in passes_in(root / "compile-001")["open_regions"]


def test_threads_get_a_subfolder_for_each_compile(root):
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda _: compile_layers(), range(8)))
    first, *others = map(files_in, root.iterdir())
    assert others == [first] * 7


def test_processes_never_share_a_subfolder(root):
    script = """
from tilecast.inspection.dump import requested_dump
print("ready", flush=True)
input()
print(*(requested_dump().folder.name for _ in range(200)))
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    children = [subprocess.Popen([sys.executable, "-c", script], **pipes) for _ in range(2)]
    for child in children:
        child.stdout.readline()
    for child in children:
        print(file=child.stdin, flush=True)
    claimed = [name for child in children for name in child.communicate()[0].split()]
    assert len(set(claimed)) == 400 and sorted(claimed) == sorted(os.listdir(root))


def test_a_number_taken_meanwhile_is_passed_over(root, monkeypatch):
    dump.requested_dump()
    monkeypatch.setattr(os, "listdir", lambda folder: [])
    assert dump.requested_dump().folder == root / "compile-002"


def test_nothing_is_printed_or_generated_when_the_variable_is_empty(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TILECAST_DUMP", "")
    monkeypatch.delattr(dump, "format_graph")
    monkeypatch.delattr(kernel_cache, "generate")
    compile_layers()
    assert list(tmp_path.iterdir()) == []


def test_a_folder_that_cannot_be_made_is_an_error(root):
    root.parent.write_text("a file")
    with pytest.raises(tc.FileError, match=r"TILECAST_DUMP: cannot write to .*dump \(.*; name a"):
        compile_layers()


def test_a_folder_that_vanishes_is_an_error(root):
    started = dump.requested_dump()
    started.folder.rmdir()
    with pytest.raises(tc.FileError, match=r"TILECAST_DUMP: cannot write to .*tile\.ll"):
        started.write_routine("tile", "")
