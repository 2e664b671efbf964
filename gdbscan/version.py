"""The version of the package, which saved results record."""

__version__ = "0.3.0"
