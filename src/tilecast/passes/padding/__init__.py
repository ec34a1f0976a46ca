"""Removes the work at padded positions, for `skip_padding=True`."""
