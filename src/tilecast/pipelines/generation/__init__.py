"""The decode loop: from a prompt and its settings to tokens and text."""
