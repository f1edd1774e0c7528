"""All that commit 1964ea4 made public is still there, and takes the same calls. Additions are allowed."""

import json

import pytest

from tests.promises import surface
from tests.promises.running import RELEASE

RELEASED = json.loads((RELEASE / "surface.json").read_text())


@pytest.mark.parametrize("part", RELEASED)
def test_nothing_is_gone_or_incompatible(part):
    if part in ("onnxport_thinc", "onnxport_torch"):
        pytest.importorskip(part.removeprefix("onnxport_"))
    assert surface.breaks(RELEASED[part], surface.PARTS[part]()) == []


@pytest.mark.parametrize(
    ("today", "is_compatible"),
    [
        (lambda a, b=1, *, c=2, **more: None, True),
        (lambda a=0, b=1, c=2, d=3, *, e=4, **options: None, True),
        (lambda b=1, a=0, *, c=2, **more: None, False),
        (lambda renamed, b=1, *, c=2, **more: None, False),
        (lambda a, /, b=1, *, c=2, **more: None, False),
        (lambda a, *, b=1, c=2, **more: None, False),
        (lambda a, b, *, c=2, **more: None, False),
        (lambda a, b=1, *, c=3, **more: None, False),
        (lambda a, b=1, *, c=2, d, **more: None, False),
        (lambda a, b=1, *, c=2: None, False),
        (None, False),
    ],
)
def test_a_changed_signature_is_noticed(today, is_compatible):
    old, new = surface.describe(lambda a, b=1, *, c=2, **more: None), surface.describe(today)
    assert (surface.breaks({"f": old}, {"f": new}) == []) == is_compatible


@pytest.mark.parametrize("change", [{"required": True}, {"default": 21}, {"takes a value": False}, {"choices": ["20"]}])
def test_a_changed_flag_is_noticed(change):
    flags = RELEASED["commands"]["onnxport batch"]["flags"]
    assert len(list(surface.broken_flags(flags, flags | {"--timeout": flags["--timeout"] | change}))) == 1
