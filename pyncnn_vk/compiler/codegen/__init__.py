"""Writes the GLSL around a kernel's template: parameters, bindings, loads, the epilogue and stores."""
