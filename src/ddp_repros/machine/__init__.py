"""What this box has: GPUs, memory and shared memory."""
