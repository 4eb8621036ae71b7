"""What is measured on a device before the compiler relies on it: trials, matrix layouts and tunings."""
