"""Times the kernels' tiles on the device, and remembers the winners."""
