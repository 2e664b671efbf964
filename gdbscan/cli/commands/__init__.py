"""One module for each sub-command, with the options that only it has."""
