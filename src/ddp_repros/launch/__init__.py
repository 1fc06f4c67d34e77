"""Start a script on its ranks and observe what happens. Nothing here knows what is expected."""
