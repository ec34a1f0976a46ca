"""Finds the norms, activations, attention and layouts that a model spells out in small ops."""
