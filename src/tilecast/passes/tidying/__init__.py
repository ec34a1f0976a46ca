"""Brings a graph to its plainest form, without changing what it computes."""
