"""Models built by hand: one vocabulary of ops, and the graphs that are made of it."""

from tilecast.frontends.builder import vocabulary  # noqa: F401 - operators look their ops up there
