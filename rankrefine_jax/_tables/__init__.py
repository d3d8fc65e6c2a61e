"""Tables of ids and values: checks with named causes, and the way to and from arrays."""
