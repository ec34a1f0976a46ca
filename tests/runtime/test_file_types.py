"""A file of another type is named for what it is, whatever it is called."""

import gzip
import io
import pickle
from functools import partial

import numpy as np
import pytest
import torch
from safetensors.numpy import save

import tilecast as tc
from tilecast.cli.main import main
from tilecast.runtime.files import open_safetensors


def written(write):
    write(file := io.BytesIO())
    return file.getvalue()


STATE = {"bias": torch.ones(2)}
ONNX = b"\x08\x0a\x12\x07pytorch\x1a\x032.9:\x00"
TFLITE = b"\x1c\0\0\0TFL3" + bytes(16)
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n"
FILES = [
    ("an ONNX model.*compile it", ONNX),
    ("a GGUF model", b"GGUF\x03\0\0\0" + bytes(16)),
    ("a TensorFlow Lite model", TFLITE),
    ("a Keras or HDF5 file", b"\x89HDF\r\n\x1a\n"),
    ("a pickled checkpoint", written(partial(torch.save, STATE))),
    ("a pickled checkpoint", pickle.dumps({"bias": [1.0]})),
    ("a NumPy archive", written(partial(np.savez, bias=np.ones(2)))),
    ("an archive.*unpack", gzip.compress(ONNX, mtime=0)),
    ("a Git LFS pointer", LFS_POINTER),
    ("JSON.*folder", b'{\n  "model_type": "bert"\n}'),
]


@pytest.mark.parametrize(("name", "content"), FILES, ids=[name for name, _ in FILES])
@pytest.mark.parametrize("read", [tc.load, open_safetensors])
def test_a_file_is_known_by_its_content(name, content, read, tmp_path):
    (path := tmp_path / "model.bin").write_bytes(content)
    with pytest.raises(tc.FileError, match=f"this is {name}"):
        read(path)


def test_a_file_with_no_signature_is_known_by_its_name(tmp_path):
    (path := tmp_path / "model.ENGINE").write_bytes(b"\x01\x02\x03" * 9)
    with pytest.raises(tc.FileError, match="a TensorRT engine"):
        tc.load(path)


def test_damaged_safetensors_that_start_like_a_pickle_are_called_damaged(tmp_path):
    whole = save({"x": np.ones(9)})
    (path := tmp_path / "model.pt").write_bytes(b"\x80\x02" + whole[2:])
    with pytest.raises(tc.FileError, match="damaged"):
        tc.load(path)


@pytest.mark.parametrize(
    "arguments",
    [
        ["run", "m.tflite", "--text", "a flag for another kind of model"],
        ["run", "absent.tcast", "--input", "@m.tflite"],
        ["compile", "m.tflite", "-o", "m.tcast"],
        ["verify", "m.tflite"],
        ["profile", "m.tflite"],
    ],
)
def test_every_command_names_the_type(arguments, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.tflite").write_bytes(TFLITE)
    assert main(arguments) == 1
    assert "m.tflite: this is a TensorFlow Lite model, not a" in capsys.readouterr().err


def test_compile_names_the_type(tmp_path):
    (path := tmp_path / "m.tflite").write_bytes(TFLITE)
    with pytest.raises(tc.FileError, match="a TensorFlow Lite model, not a StableHLO file"):
        tc.compile(path)


def test_a_folder_that_was_cloned_without_git_lfs(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "bert"}')
    (tmp_path / "model.safetensors").write_bytes(LFS_POINTER)
    with pytest.raises(tc.ModelError, match="safetensors is a Git LFS pointer; fetch"):
        tc.from_pretrained(str(tmp_path))
