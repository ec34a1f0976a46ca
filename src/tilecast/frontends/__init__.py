"""Front ends: each translates one kind of model into the IR, and does nothing more."""
