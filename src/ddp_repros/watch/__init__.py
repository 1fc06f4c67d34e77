"""Run a user's command with the hooks of instack/watcher in it, and follow the traces that its ranks write."""
