"""The folder that `tilecast compat` puts on PYTHONPATH, for the processes that a program starts."""
