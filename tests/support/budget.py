"""Shares of the profile's examples, for tests with little to vary or that run once for each of many cases."""

from hypothesis import settings

some_examples = settings(max_examples=max(settings().max_examples // 2, 1))
few_examples = settings(max_examples=max(settings().max_examples // 4, 1))
