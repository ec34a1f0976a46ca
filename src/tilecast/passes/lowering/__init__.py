"""The steps from an optimised graph to kernels, which each back end puts in its own order."""
