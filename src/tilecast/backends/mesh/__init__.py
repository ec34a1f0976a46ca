"""Runs a graph on a mesh, with the back end of its devices."""
