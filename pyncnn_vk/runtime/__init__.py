"""Runs compiled plans on Vulkan, and graphs of primitives in NumPy. It never imports the compiler."""
