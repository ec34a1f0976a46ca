"""Models built by hand: one vocabulary of ops, and the graphs that are made of it."""
