"""Generators that turn a fused region into native code."""
