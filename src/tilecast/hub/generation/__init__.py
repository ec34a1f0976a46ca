"""Text generation: one compiled step, with a KV cache, under transformers' `generate`."""
