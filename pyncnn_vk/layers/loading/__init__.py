"""Makes layers of a parsed model, and lowers them to primitives."""
