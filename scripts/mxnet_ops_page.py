"""Writes docs/mxnet-ops.md from the MXNet plugin's translators. Run it after adding or refusing an op."""

from __future__ import annotations

import textwrap
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from onnxport_mxnet._plugin import all_translators
from onnxport_mxnet._symbols.op_facts import canonical_name

PAGE = Path(__file__).parent.parent / "docs" / "mxnet-ops.md"
_PREFIXES = ("_contrib_", "_image_", "_linalg_", "_np_", "_npi_", "_npx_", "_random_", "_sample_", "_sg_")
# Nobody looks up a gradient or an optimiser's step by name.
_LONGEST_LIST = 30

_INTRODUCTION = """\
# MXNet ops

<!-- Written by scripts/mxnet_ops_page.py. -->

This page lists which MXNet ops onnxport can export.

Of the ops that MXNet 1.9.1 and 2.0.0b1 register, {translated} are exported and {refused} are refused with a reason.
Each is listed under the name that MXNet saves; its aliases work too. `onnxport mxnet ops` prints them, with those
of your plugins. An exported op may still refuse an attribute's value, and then says which.

Random ops draw from the same distributions as in MXNet, but give other numbers. Factorisations and solvers become loops
in float64. A singular matrix gives infinities or NaN there, since a graph cannot raise an error.
"""


def _names(ops: Iterable[str]) -> str:
    return ", ".join(f"`{op}`" for op in sorted(ops, key=lambda op: (op.lstrip("_").lower(), op)))


def page() -> str:
    translated = {
        canonical_name(op) for translator in all_translators() if not translator.refusal for op in translator.ops
    }
    by_prefix: dict[str, set[str]] = defaultdict(set)
    for op in translated:
        prefix = next(filter(op.startswith, _PREFIXES), "")
        by_prefix[prefix].add(op.removeprefix(prefix))
    by_reason: dict[str, set[str]] = defaultdict(set)
    for translator in all_translators():
        if translator.refusal and (ops := set(map(canonical_name, translator.ops)) - translated):
            by_reason[translator.refusal] |= ops

    parts = [
        _INTRODUCTION.format(translated=len(translated), refused=sum(map(len, by_reason.values()))),
        "## Exported\n",
    ]
    for prefix, ops in sorted(by_prefix.items()):
        parts += [f"### `{prefix}*`\n" if prefix else "### Without a prefix\n", textwrap.fill(_names(ops), 120) + "\n"]
    parts.append("## Refused\n\n| Ops | Reason |\n| --- | --- |")
    for reason, ops in sorted(by_reason.items(), key=lambda item: (-len(item[1]), item[0])):
        shown = _names(ops) if len(ops) <= _LONGEST_LIST else f"{len(ops)} ops, such as {_names(sorted(ops)[-2:])}"
        parts.append(f"| {shown} | {reason} |")
    return "\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
