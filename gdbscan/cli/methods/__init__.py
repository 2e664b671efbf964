"""The library's functions as the command calls them. Start at `catalog`."""
