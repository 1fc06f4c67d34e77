"""A typed request, and the jobs that it comes to."""
