"""The models of the examples on sequences. Each module has `convert` and `compare`."""
