"""The spaces that belong to no domain: a user's function, and a matrix of distances."""
