"""Tells whether a model is still the one that was traced."""
