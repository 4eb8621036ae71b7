"""The kernels. Each module registers its candidates with the chooser, and the launch of its shader."""
