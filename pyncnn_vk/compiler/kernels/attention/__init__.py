"""Attention: fused into one kernel that never stores the scores, or spelt out as products."""
