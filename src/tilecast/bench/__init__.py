"""Measures tilecast beside other runtimes, on the same inputs in the same run."""
