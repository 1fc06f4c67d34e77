"""From the traces that watched ranks write to findings. A job's traces can be judged while it runs, or afterwards."""
