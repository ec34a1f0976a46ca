"""The HTTP routes of OpenAI and of Text Embeddings Inference. They need the `serve` extra."""
