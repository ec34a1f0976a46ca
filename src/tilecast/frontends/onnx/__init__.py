"""Imports ONNX files. Only `sources` may be imported without the `onnx` package."""
