"""Rewrites a graph in the layouts, formats and products that the kernels take."""
