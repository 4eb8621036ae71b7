"""What every kernel must keep to, whatever the device says."""

# lavapipe silently stops an invocation's loops after this many turns in all.
MOST_TURNS = 65535
LONGEST_LOOP = (MOST_TURNS + 1) // 4  # of one sum, which leaves room for the loops around it
PORTABLE_THREADS = 128  # the largest workgroup that every device has
