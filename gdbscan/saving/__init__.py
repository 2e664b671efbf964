"""Results in files, with no pickle and no code. docs/format.md describes them."""
