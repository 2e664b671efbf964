"""Names: strings that people wrote for things, and whose spellings vary."""
