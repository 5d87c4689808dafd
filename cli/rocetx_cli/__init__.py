"""The `rocetx` command. Its Python names are internal."""
