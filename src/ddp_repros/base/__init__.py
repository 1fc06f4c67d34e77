"""What every other package builds on: errors, files, paths and the model base."""
