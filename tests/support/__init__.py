"""What the tests share: the ncnn oracle, the comparison harness and Hypothesis strategies."""
