"""Text generation: one compiled step, with a key/value cache, under transformers' `generate`."""
