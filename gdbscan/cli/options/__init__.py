"""The options that sub-commands share: those for `data`, and those for `methods`."""
