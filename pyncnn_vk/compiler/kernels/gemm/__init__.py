"""Convolutions and matrix products, as an implicit GEMM."""
