"""Attention for many queries in one kernel, which never stores the scores."""
