"""Tensors whose ops run at once, each as a small compiled program."""
