"""Checks results: `compare` for any two, and `verify` for a program against its model."""
