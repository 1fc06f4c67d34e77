"""What changes between releases: `check` and `bisect`."""
