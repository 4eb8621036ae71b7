"""The parts of the checks that stand in for other machines."""
