"""What the kernel lets a process keep to itself."""

import subprocess
from functools import cache


@cache
def allows_private_mounts() -> bool:
    """Containers and some distributions forbid them."""
    command = ["unshare", "--user", "--map-root-user", "--mount", "mount", "-t", "tmpfs", "tmpfs", "/dev/shm"]
    try:
        return subprocess.run(command, capture_output=True).returncode == 0
    except FileNotFoundError:
        return False
