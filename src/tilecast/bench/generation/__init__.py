"""Language models: how fast each engine reads a prompt and decodes, and how far it strays."""
