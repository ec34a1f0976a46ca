"""Splits a graph over the columns of a mesh."""
