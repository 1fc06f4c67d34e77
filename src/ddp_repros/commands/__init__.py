"""The body of each command. Each is imported only when it is called, so that the command line starts quickly."""
