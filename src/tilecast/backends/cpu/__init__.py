"""The CPU back end: LLVM kernels on a native thread pool."""
