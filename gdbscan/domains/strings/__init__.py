"""Strings, bytes and lists of tokens."""
