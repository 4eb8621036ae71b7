"""From a call of a Net to the plan that serves it."""
