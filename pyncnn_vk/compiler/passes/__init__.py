"""The passes, each of which rewrites a graph or plans one aspect of its execution."""
