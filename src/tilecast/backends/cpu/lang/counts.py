"""Cuts counts that are known only when a kernel runs into parts."""

from tilecast.backends.cpu.lang.vec import Vec


def divided_up(count: Vec, divisor: Vec) -> Vec:
    """The quotient, rounded up."""
    divisor = divisor.maximum(1)  # zero only where a tensor is empty
    return (count + divisor - 1) // divisor


def evenly(count: Vec, most: Vec) -> tuple[Vec, Vec]:
    """The fewest parts of at most so many, and the size that makes them about equal."""
    parts = divided_up(count, most)
    return parts, divided_up(count, parts)
