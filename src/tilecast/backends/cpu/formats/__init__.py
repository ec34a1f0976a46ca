"""The number formats of matrix products, and the table of their microkernels."""
