"""Turns a graph of primitives into dispatches. It needs no device, only a `Target`."""
