"""The tasks, by the name that a file gives. Each is imported when it is first used."""

from importlib import import_module

from tilecast.errors import UnsupportedError
from tilecast.pipelines.pipeline import Pipeline
from tilecast.runtime.module import Module

TASKS = {
    "embedding": "embedding.Embedding",
    "generation": "generation.text.TextGeneration",
    "image-classification": "vision.ImageClassification",
    "image-embedding": "vision.ImageEmbedding",
    "question-answering": "questions.QuestionAnswering",
    "reranking": "labels.Reranking",
    "text-classification": "labels.TextClassification",
    "token-classification": "labels.TokenClassification",
    "transcription": "transcription.Transcription",
}


def pipeline_of(module: Module) -> Pipeline:
    """Compiles it."""
    if (task := module.pipeline["task"]) not in TASKS:
        raise UnsupportedError(f"the task {task!r:.40} is unknown", fix="upgrade tilecast")
    place, _, name = TASKS[task].rpartition(".")
    return getattr(import_module(f"{__package__}.{place}"), name)(module)
