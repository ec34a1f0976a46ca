"""An engine that batches many callers' requests to a pipeline, and an HTTP server over engines."""
