"""Stand-ins for functions that transformers shares among its models, used only while tracing.

Each computes the same as a function that export would unroll, or that branches on values. The
check of each compile compares the result with the model's own code.
"""
