"""Objects together with a distance between them."""
