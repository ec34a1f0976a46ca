"""Hugging Face models and their tasks."""
