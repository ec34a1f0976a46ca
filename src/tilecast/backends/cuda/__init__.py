"""NVIDIA GPUs: Triton for what is fused, cuBLAS and cuDNN for the rest, and CUDA graphs."""
