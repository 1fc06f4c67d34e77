"""On PYTHONPATH, this keeps a plain launcher's store on loopback."""

from ddp_repros.instack import loopback

loopback.confine_stores()
