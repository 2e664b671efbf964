"""Records that mix numbers and categories."""
