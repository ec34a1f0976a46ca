"""GPTQ, AWQ and compressed-tensors checkpoints, whose weights keep their levels."""
