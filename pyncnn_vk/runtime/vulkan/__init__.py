"""The back end that runs compiled graphs on a Vulkan device."""
