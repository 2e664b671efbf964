"""Help in choosing parameters: a first radius, a sweep over many, and scores of the clusters."""
