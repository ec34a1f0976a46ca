"""Choices that are made by measuring a model on its example."""
