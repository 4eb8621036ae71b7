"""Chains: small dependent kernels as the stages of one dispatch.

A workgroup takes a tile of the last stage's result. It computes what that tile needs of each earlier stage,
and keeps it in shared memory. Every stage rounds and sums as its own kernel would, so no bit changes.
"""
