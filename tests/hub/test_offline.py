"""Starts from the hub's cache alone, when it holds all of a checkpoint or only a part."""

import json
import shutil
import warnings

import huggingface_hub
import numpy as np
import pytest
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from tiny_models import saved

import tilecast as tc
from tilecast.hub import opening

NAME, COMMIT, TEXT = "owner/model", "0" * 40, "w1 w2 w3"


@pytest.fixture(autouse=True)
def unreachable(monkeypatch):
    """As if the network were down: the user has not asked to be offline."""
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    for name in ("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"):
        monkeypatch.delenv(name, raising=False)


def snapshot_in(cache):
    repository = cache / "models--owner--model"
    (repository / "refs").mkdir(parents=True)
    (repository / "refs/main").write_text(COMMIT)
    return repository / "snapshots" / COMMIT


def note_files(snapshot):
    """As `snapshot_download` does."""
    if not hasattr(huggingface_hub, "get_cached_repo_tree"):
        pytest.skip("this huggingface_hub keeps no list of files")
    files = (it.relative_to(snapshot).as_posix() for it in snapshot.rglob("*"))
    listed = {"format_version": 1, "files": {it: {"size": 1, "blob_id": COMMIT} for it in files}}
    (trees := snapshot.parents[1] / "trees").mkdir()
    (trees / f"{COMMIT}.json").write_text(json.dumps(listed))


def note_absence(snapshot):
    """As `hf_hub_download` does."""
    (marks := snapshot.parents[1] / ".no_exist" / COMMIT).mkdir(parents=True)
    (marks / "modules.json").touch()


def pooled_by_first_token(tmp_path):
    saved(tmp_path / "bert", "bert")
    parts = [modules.Transformer(str(tmp_path / "bert")), modules.Pooling(32, "cls")]
    source = SentenceTransformer(modules=parts)
    source.save(str(snapshot := snapshot_in(tmp_path)), create_model_card=False)
    return source, snapshot


def test_pooling_is_followed_and_never_guessed(tmp_path):
    source, snapshot = pooled_by_first_token(tmp_path)
    vector = tc.pipeline(NAME, cache_dir=tmp_path)(TEXT)
    np.testing.assert_allclose(vector, source.encode(TEXT), atol=1e-5)
    shutil.rmtree(snapshot / "1_Pooling")
    with pytest.raises(tc.ModelError, match=r"1_Pooling/config\.json is missing"):
        tc.pipeline(NAME, cache_dir=tmp_path)


@pytest.mark.parametrize("name", ["modules.json", "sentence_bert_config.json"])
def test_settings_that_the_hub_is_known_to_have_are_needed(tmp_path, name):
    _, snapshot = pooled_by_first_token(tmp_path)
    note_files(snapshot)
    (snapshot / name).unlink()
    with pytest.raises(tc.ModelError, match=f"{name} is not cached"):
        tc.pipeline(NAME, cache_dir=tmp_path)


@pytest.mark.parametrize("note", [note_files, note_absence])
def test_the_mean_is_taken_with_a_warning_until_the_cache_knows_better(tmp_path, note):
    saved(snapshot := snapshot_in(tmp_path), "bert")
    for _ in range(2):
        with pytest.warns(UserWarning, match="mean over its tokens"):
            tc.pipeline(NAME, cache_dir=tmp_path, local_files_only=True)
    note(snapshot)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "the hub is out of reach")
        vector = tc.pipeline(NAME, cache_dir=tmp_path)(TEXT)
    np.testing.assert_array_equal(vector, tc.pipeline(snapshot)(TEXT))


def test_a_start_that_could_not_ask_serves_only_those_that_will_not(tmp_path, monkeypatch):
    saved(snapshot_in(tmp_path), "bert", "AutoModelForSequenceClassification")
    loads = []

    def answer(**options):
        options["cache_dir"] = tmp_path
        return opening.open_pipeline(NAME, None, options, lambda: loads.append(1))(TEXT)

    first = answer()
    assert (answer(local_files_only=True), len(loads)) == (first, 1)
    assert (answer(), len(loads)) == (first, 2)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert (answer(), len(loads)) == (first, 2)
