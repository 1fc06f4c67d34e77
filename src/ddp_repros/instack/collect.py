"""Print, as one line of JSON, the text of this torch's own collect_env. Works with no pip, or a broken torch."""

from __future__ import annotations

import importlib.util
import json
import os
import sys
from importlib import metadata
from typing import Any


def load() -> Any:
    """From its file, because importing it by name needs `import torch` to work."""
    torch = importlib.util.find_spec("torch")
    if not (torch and torch.origin):
        sys.exit("torch has no files there")
    path = os.path.join(os.path.dirname(torch.origin), "utils", "collect_env.py")
    spec = importlib.util.spec_from_file_location("collect_env", path)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def collect() -> str:
    module = load()
    shell = module.run

    def run(command: str | list[str]) -> Any:
        # uv's environments have no pip to ask.
        if "pip list" not in (command if isinstance(command, str) else " ".join(command)):
            return shell(command)
        pins = {f"{each.metadata['Name']}=={each.version}" for each in metadata.distributions()}
        return 0, "\n".join(sorted(pins)), ""

    module.run = run
    return str(module.get_pretty_env_info())


if __name__ == "__main__":
    del sys.path[0]
    print("\n" + json.dumps({"text": collect()}), flush=True)
    os._exit(0)
