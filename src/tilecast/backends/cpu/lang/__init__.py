"""The small typed vector language in which kernels are written."""
