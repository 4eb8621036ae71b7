"""The kernels of a decoder's single token. Their time is latency and reading memory, not arithmetic."""
