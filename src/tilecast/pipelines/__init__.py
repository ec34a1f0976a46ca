"""Text, images or sound in, and answers out. Nothing here imports torch or transformers."""
