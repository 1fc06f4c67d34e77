"""pip's index settings, for a user who has none for uv. uv itself reads none of pip's."""

import configparser
import os
import sys
from pathlib import Path

from platformdirs import site_config_dir, user_config_path

from ddp_repros.base.errors import UserError

# uv has an option for this, and no variable.
NO_INDEX = "DDP_REPROS_NO_INDEX"


def _files() -> list[Path]:
    """In pip's order: a later one wins."""
    chosen = os.environ.get("PIP_CONFIG_FILE")
    if chosen == os.devnull:
        return []
    system = [Path(folder, "pip.conf") for folder in site_config_dir("pip", multipath=True).split(os.pathsep)]
    user = [Path.home() / ".pip" / "pip.conf", user_config_path("pip") / "pip.conf"]
    if chosen and Path(chosen).exists():
        user = []
    return [*system, Path("/etc/pip.conf"), *user, Path(sys.prefix, "pip.conf"), *([Path(chosen)] if chosen else [])]


def _settings() -> dict[str, str]:
    parser = configparser.RawConfigParser()
    parser.optionxform = lambda optionstr: optionstr.lower().replace("_", "-")  # type: ignore[method-assign]
    try:
        parser.read(_files(), encoding="utf-8-sig")
    except (configparser.Error, UnicodeDecodeError) as error:
        raise UserError(f"pip's configuration cannot be read: {' '.join(str(error).split())}") from None
    found = {key: value for name in ("global", "install") if name in parser for key, value in parser[name].items()}
    given = {key[4:].lower().replace("_", "-"): value for key, value in os.environ.items() if key.startswith("PIP_")}
    return {key: value for key, value in (found | given).items() if value}


def for_uv() -> dict[str, str]:
    """As uv's variables. Where pip's main index is the default one, so is the stacks', and its additions stay out."""
    settings = _settings()
    has_no_index = settings.get("no-index", "").lower() in ("1", "y", "yes", "t", "true", "on")
    if not (settings.get("index-url") or has_no_index):
        return {}
    variables = {
        "UV_DEFAULT_INDEX": settings.get("index-url", ""),
        "UV_INDEX": " ".join(settings.get("extra-index-url", "").split()),
        "UV_FIND_LINKS": ",".join(settings.get("find-links", "").split()),
        "UV_INSECURE_HOST": " ".join(settings.get("trusted-host", "").split()),
        "SSL_CERT_FILE": settings.get("cert", ""),
        # pip takes the best version on any index, and uv the first index that has the name.
        "UV_INDEX_STRATEGY": "unsafe-best-match",
    }
    if has_no_index:
        variables |= {"UV_DEFAULT_INDEX": "", "UV_INDEX": "", NO_INDEX: "1"}
    return {key: value for key, value in variables.items() if value}
