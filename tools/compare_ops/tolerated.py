"""Departures from TensorFlow that are deliberate, each with its reason."""

from __future__ import annotations

import re

from .judge import Finding

#: The ops, the kind of finding and its detail, as regular expressions.
TOLERATED: list[tuple[str, str, str]] = [
]


def is_tolerated(finding: Finding) -> bool:
    return any(
        re.fullmatch(ops, finding.call.op) and kind == finding.kind and re.search(detail, finding.detail)
        for ops, kind, detail in TOLERATED
    )
