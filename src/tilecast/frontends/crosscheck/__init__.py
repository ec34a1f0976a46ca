"""Compares a captured graph with the model that it came from, whatever the framework."""
