"""Loads compiled plans onto a Vulkan device, and replays them."""
