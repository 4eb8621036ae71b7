"""Pickles of release 0.1.0 name `Picture` by this module."""

from .pictures.picture import Picture

__all__ = ["Picture"]
