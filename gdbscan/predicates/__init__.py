"""The two predicates of GDBSCAN: who is a neighbour, and who is a core."""
