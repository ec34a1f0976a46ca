"""Weights as the model gave them, as kernels read them, and their replacement."""
