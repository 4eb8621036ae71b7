"""What every kernel must keep to, whatever the device says."""

# lavapipe silently stops an invocation's loops after this many turns in all.
MOST_TURNS = 65535
LONGEST_LOOP = (MOST_TURNS + 1) // 4  # the most turns of one sum; the loops around it take the rest
PORTABLE_THREADS = 128  # the largest workgroup that every device has
