"""StableHLO files and JAX functions, through jaxlib's MLIR bindings."""
