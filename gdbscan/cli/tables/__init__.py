"""From a file to a `Table` of its cells as they were written, and back. Start at `formats`."""
