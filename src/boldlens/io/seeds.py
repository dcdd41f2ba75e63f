"""Deterministic random seeds."""

from typing import Any

from boldlens.io.files import compute_digest


def derive_seed(*identity: Any) -> int:
    """Derive a 32-bit seed from a hash of `identity`, independently of the order of jobs."""
    return int(compute_digest(*identity)[:8], 16)
