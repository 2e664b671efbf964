"""From a file to a `Table` of its cells as they were written, and back.

`formats` chooses among the modules of the single formats, and `files` moves the bytes.
"""
