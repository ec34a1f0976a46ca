"""What a compiled program needs while it runs, on any device."""
