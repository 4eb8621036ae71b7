"""A compiled plan as plain data, and its file format. The compiler makes plans and the runtime runs them."""
