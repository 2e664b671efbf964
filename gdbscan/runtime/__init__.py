"""How work runs: threads, progress, the compiler, and the policy that picks a route."""
