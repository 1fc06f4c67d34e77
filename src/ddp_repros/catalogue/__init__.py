"""What can be run: a script's header, the repros, the libraries and the matrix."""
