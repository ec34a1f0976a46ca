"""Hugging Face pipelines."""

from tilecast.compat.pybuda.transformers.pipeline import pipeline
from tilecast.compat.pybuda.transformers.version_4 import extend_transformers
from tilecast.compat.refusals import refusing

__all__ = ["pipeline"]
__getattr__ = refusing("pybuda.transformers")

extend_transformers()
