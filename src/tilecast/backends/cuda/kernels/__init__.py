"""Writes Triton source for fused regions. Nothing here imports Triton."""
