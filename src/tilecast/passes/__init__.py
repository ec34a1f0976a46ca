"""Rewrites of the IR that every back end shares."""
