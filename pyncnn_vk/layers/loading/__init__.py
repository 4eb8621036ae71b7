"""Turns a parsed model into layer objects, and lowers those to primitives."""
