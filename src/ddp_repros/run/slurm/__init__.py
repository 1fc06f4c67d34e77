"""A run on a Slurm cluster, with one array task for each stack; docs/cluster.md is the manual."""
