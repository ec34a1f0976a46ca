"""Shows what a compile does: dumps of its IR and code, and the log of its stages."""
