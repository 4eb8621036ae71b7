"""Opens a device for a Net, and finds, loads or compiles the plan for each call."""
