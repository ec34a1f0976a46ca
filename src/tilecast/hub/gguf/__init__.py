"""GGUF files as transformers models, whose weights stay in the file."""
