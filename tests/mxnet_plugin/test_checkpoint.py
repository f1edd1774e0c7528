"""What a SOURCE stands for."""

import pytest

from onnxport import InputError
from onnxport_mxnet._finding.checkpoint import find_checkpoint, looks_like_checkpoint

ONE = "net-symbol.json net-0003.params"
EPOCHS = "net-symbol.json net-0003.params net-0010.params"
TWO = "net-symbol.json net-0003.params net-2-symbol.json net-2-0001.params"


def find(tmp_path, files, source, params=None, epoch=None):
    folder = tmp_path / "mes modèles [v2]"
    folder.mkdir()
    for name in files.split():
        (folder / name).write_text('{"labels": []}' if name == "classes.json" else '{"nodes": []}')
    found = find_checkpoint(folder / source, params and folder / params, epoch)
    assert looks_like_checkpoint(folder / source) or source == "net-0003"
    return f"{found.symbol.name} {found.params and found.params.name}"


@pytest.mark.parametrize(
    ("files", "source", "options", "expected"),
    [
        *((ONE, source, {}, ONE) for source in ("net-symbol.json", "net-0003.params", "net", "net-0003", "")),
        (f"{ONE} ._net-symbol.json ._net-0003.params classes.json", "", {}, ONE),
        (EPOCHS, "net", {"epoch": 3}, ONE),
        (EPOCHS, "net-0003.params", {}, ONE),
        (EPOCHS, "", {"params": "net-0003.params"}, ONE),
        (TWO, "net", {}, ONE),
        (TWO, "", {"params": "net-0003.params"}, ONE),
        (TWO, "net-2-0001.params", {}, "net-2-symbol.json net-2-0001.params"),
        ("deploy.json iter_100.params classes.json", "", {}, "deploy.json iter_100.params"),
        ("deploy.json iter_100.params", "iter_100.params", {}, "deploy.json iter_100.params"),
        ("net-symbol.json", "net", {}, "net-symbol.json None"),
        (f"{ONE} other-symbol.json", "other", {}, "other-symbol.json None"),
        ("a.json b.json c.params", "a.json", {}, "a.json None"),
    ],
)
def test_found(tmp_path, files, source, options, expected):
    assert find(tmp_path, files, source, **options) == expected


@pytest.mark.parametrize(
    ("files", "source", "options", "message"),
    [
        (EPOCHS, "net", {}, "'net-0003.params', 'net-0010.params'; choose one with --epoch"),
        (EPOCHS, "net", {"epoch": 4}, "no params for epoch 4; the params files beside it are: 'net-0003.params'"),
        (EPOCHS, "net-0003.params", {"epoch": 10}, "is not epoch 10"),
        (ONE, "net", {"epoch": 3, "params": "net-0003.params"}, "only one of them"),
        (TWO, "", {}, "several symbols: 'net-2-symbol.json', 'net-symbol.json'"),
        (ONE, "net-0003.params", {"params": "net-symbol.json"}, "swapped"),
        (ONE, "net-symbl.json", {}, "did you mean 'net-symbol.json'"),
        (ONE, "nowhere/net", {}, "there is no folder"),
        ("net.params", "net.params", {}, "weights alone do not describe a network"),
    ],
)
def test_not_found(tmp_path, files, source, options, message):
    with pytest.raises(InputError, match=message):
        find(tmp_path, files, source, **options)
