"""Makes a checkpoint into a module with a pipeline, which then needs no torch to run."""
