"""A repro's digest, which changes with whatever can change a verdict. Prose and comment lines cannot.

Every recorded cell holds one, so the names in quotes here are part of format 1 and never change.
"""

import hashlib
import json
from collections.abc import Iterable
from typing import Any

from ddp_repros.catalogue.header import Fix, Header, Needs, Node, Signature


def _given(values: dict[str, Any]) -> dict[str, Any]:
    """A key that a header does not use is left out, so that a new key changes no digest."""
    return {name: value for name, value in values.items() if value}


def _signature(signature: Signature) -> dict[str, Any]:
    return _given(
        {
            "message": signature.message,
            "frame": signature.frame,
            "signal": signature.signal,
            "hang": signature.hang,
            "wrong": signature.wrong,
            "device": signature.device,
            "when": signature.when,
        }
    )


def _node(node: Node) -> dict[str, Any]:
    ranks = node.ranks if node.ranks > 1 else None
    options = {"launcher_args": node.launcher_args, "args": node.args, "env": node.env, "late": node.late}
    return _given({"ranks": ranks, **options})


def _needs(needs: Needs) -> dict[str, Any]:
    values = _given(
        {
            "launcher": needs.launcher,
            "launcher_args": needs.launcher_args,
            "args": needs.args,
            "env": needs.env,
            "nodes": list(map(_node, needs.listed_nodes)) or needs.node_count,
            "repeats": needs.repeats if needs.repeats > 1 else None,
            "packages": needs.packages,
        }
    )
    return values if needs.health_check else values | {"health_check": False}


def _fix(fix: Fix) -> dict[str, Any]:
    return _given({"launcher_args": fix.launcher_args, "env": fix.env, "reinstall": fix.reinstall})


def _header(header: Header) -> dict[str, Any]:
    fixes = {name: _fix(fix) for name, fix in header.fixes.items()}
    values = _given({"signature": list(map(_signature, header.signature)), "fixes": fixes})
    return values if header.needs == Needs() else values | {"needs": _needs(header.needs)}


def digest(lines: Iterable[str], header: Header | None) -> str:
    """`lines` are the script's, after its docstring."""
    code = [line.rstrip() for line in lines if line.strip() and not line.lstrip().startswith("#")]
    text = json.dumps([code, _header(header) if header else None], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:12]
