"""How work runs: threads, progress, the compiler, and the choice between ways to one result."""
