"""How `precision="auto"` finds the fastest precision that is accurate enough for a model."""
