"""Layers that hold eager tensors."""

from tilecast.eager.embedding import Embedding

__all__ = ["Embedding"]
