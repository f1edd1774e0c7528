"""Outputs under races and kills. ONNXPORT_TEST_RACES=400 runs more races."""

import contextlib
import itertools
import json
import multiprocessing
import os
import signal
import stat
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import pytest

from onnxport import InputError
from onnxport._io import folders, hidden, sharing
from onnxport._io.files import replacing
from onnxport._io.publishing import check_folder, move_together, saving, saving_folder

RACES = int(os.environ.get("ONNXPORT_TEST_RACES", 15))
FORK = multiprocessing.get_context("fork")
CHANGES_TO_THE_DISK = {"open", "os.rename", "os.remove", "os.mkdir", "os.rmdir", "os.chmod", "os.link", "fcntl.flock"}


def holding(name="", **weights):
    values = [ir.val(key, const_value=ir.Tensor(array)) for key, array in weights.items()]
    nodes = [ir.node("Identity", [value]) for value in values]
    outputs = [node.outputs[0] for node in nodes]
    graph = ir.Graph([], outputs, nodes=nodes, initializers=values, opset_imports={"": 20}, name=name)
    return ir.Model(graph, ir_version=9)


def numbered(number):
    """Its graph and its weights both tell the number."""
    return holding(str(number), w=np.full(2000, number, "f"))


def weights_of(path):
    return {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in onnx.load(path).graph.initializer}


def number_of(path):
    number = int(onnx.load(path).graph.name)
    assert (weights_of(path)["w"] == number).all(), "the graph of one model has the weights of another"
    return number


def save(path, number, external=True, **options):
    with saving(numbered(number), path, external, **options):
        pass


def save_folder(folder, number):
    models = {"onnx/a.onnx": numbered(number), "onnx/b.onnx": numbered(number)}
    with saving_folder(models, {"number": b"%d" % number, f"only/{number}": b""}, folder):
        pass


def number_of_folder(folder):
    number = int((folder / "number").read_text())
    assert number_of(folder / "onnx/a.onnx") == number_of(folder / "onnx/b.onnx") == number
    assert names(folder / "only") == [str(number)]
    return number


def names(folder):
    return sorted(file.name for file in folder.iterdir())


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def in_a_process(work):
    process = FORK.Process(target=work)
    process.start()
    process.join()
    return process.exitcode


def killed_at(step, work):
    """Whether `work` had that many steps on the disk, and so was killed."""

    def run():
        steps = itertools.count()
        sys.addaudithook(
            lambda event, _: event in CHANGES_TO_THE_DISK and next(steps) == step and signal.raise_signal(9)
        )
        work()

    code = in_a_process(run)
    assert code in (0, -9)
    return code == -9


def run_together(kind, works):
    """Each of `works` gets a function that waits for the others."""
    if kind == "threads":
        barrier = threading.Barrier(len(works), timeout=60)
        with ThreadPoolExecutor(len(works)) as pool:
            list(pool.map(lambda work: work(barrier.wait), works))
        return
    barrier = FORK.Barrier(len(works), timeout=60)
    processes = [FORK.Process(target=work, args=[barrier.wait]) for work in works]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    assert not any(process.exitcode for process in processes)


@pytest.mark.parametrize("kind", ["threads", "processes"])
def test_a_race_leaves_one_whole_model(kind, tmp_path):
    path = tmp_path / "m.onnx"

    def export(number):
        def work(wait):
            with saving(numbered(number), path, number % 7 > 0):
                wait()  # Both are here at once, so verification holds no lock.

        return work

    for race in range(RACES):
        run_together(kind, [export(2 * race), export(2 * race + 1)])
        winner = number_of(path)
        assert winner // 2 == race and names(tmp_path) == ["m.onnx", *["m.onnx.data"] * (winner % 7 > 0)]


@pytest.mark.parametrize("kind", ["threads", "processes"])
def test_a_race_leaves_one_whole_folder(kind, tmp_path):
    for race in range(RACES // 3):
        numbers = range(3 * race, 3 * race + 3)
        run_together(kind, [lambda wait, n=n: (wait(), save_folder(tmp_path / "out", n)) for n in numbers])
        assert number_of_folder(tmp_path / "out") in numbers and names(tmp_path) == ["out"]


def test_writers_in_a_race_take_turns(tmp_path):
    def work(wait):
        wait()
        for _ in range(RACES):
            with hidden.taking_turns(tmp_path):
                (tmp_path / "alone").mkdir()
                with hidden.hidden_folder(tmp_path) as folder:
                    (folder / "file").touch()
                (tmp_path / "alone").rmdir()

    run_together("processes", [work] * 4)
    assert not names(tmp_path)


def test_waiting_for_a_turn_ends(tmp_path, monkeypatch):
    monkeypatch.setattr(hidden, "_PATIENCE_SECONDS", 0)
    with hidden.taking_turns(tmp_path):
        with pytest.raises(InputError, match="another export keeps"):
            save(tmp_path / "m.onnx", 1)
        (tmp_path / "a").touch()
        with pytest.raises(InputError, match="another export keeps"):
            move_together([tmp_path / "a"], [tmp_path / "b"])


def test_threads_can_save_the_same_model(tmp_path):
    model = holding(**{f"w{index}": np.full(300, index, "f") for index in range(300)})

    def work(wait):
        wait()
        with saving(model, tmp_path / f"{threading.get_ident()}.onnx") as staged:
            assert len(weights_of(staged)) == 300

    run_together("threads", [work] * 4)


@pytest.mark.parametrize(("before", "after"), [(True, True), (True, False), (False, True)])
def test_a_kill_at_any_step_leaves_the_old_or_the_new_model(before, after, tmp_path):
    path, seen = tmp_path / "m.onnx", []
    save(path, 1, before)
    while killed_at(len(seen), lambda: save(path, 2, after)):
        seen.append(number_of(path))
        save(path, 1, before)
        assert number_of(path) == 1 and not list(tmp_path.glob(".*"))
        assert not (before and after) or names(tmp_path) == ["m.onnx", "m.onnx.data"]
    assert seen == sorted(seen) and set(seen) == {1, 2}


def test_a_kill_at_any_step_leaves_the_old_or_the_new_folder(tmp_path):
    folder, seen = tmp_path / "out", []
    save_folder(folder, 1)
    while killed_at(len(seen), lambda: save_folder(folder, 2)):
        seen.append(number_of_folder(folder))
        save_folder(folder, 1)
        assert names(tmp_path) == ["out"]
    assert seen == sorted(seen) and set(seen) == {1, 2}


@pytest.mark.parametrize("step", range(4))
def test_an_interrupt_leaves_a_whole_model(step, tmp_path, monkeypatch):
    save(path := tmp_path / "m.onnx", 1)
    steps, replace = itertools.count(), Path.replace

    def interrupt():
        signal.default_int_handler(signal.SIGINT, None)  # A job in the background ignores the signal itself.

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", lambda *two: interrupt() if next(steps) == step else replace(*two))
        save(path, 2)
    assert number_of(path) == (1 if step < 2 else 2)
    assert names(tmp_path) == ["m.onnx", "m.onnx.data" if step < 2 else "m.onnx.data.interim"]


def test_only_the_folders_of_dead_exports_are_removed(tmp_path):
    (notes := tmp_path / ".onnxport-notes").mkdir()
    (notes / "content").touch()
    with saving(numbered(1), tmp_path / "a.onnx") as staged:
        assert in_a_process(lambda: save(tmp_path / "b.onnx", 2, False)) == 0
        save(tmp_path / "c.onnx", 3, False)
        assert number_of(staged) == 1
    assert names(tmp_path) == [".onnxport-notes", "a.onnx", "b.onnx", "c.onnx"] and names(notes) == ["content"]


def test_a_stale_data_file_is_removed(tmp_path):
    save(tmp_path / "m.onnx", 1)
    save(tmp_path / "m.onnx", 2, False)
    assert names(tmp_path) == ["m.onnx"]


@pytest.mark.parametrize(("name", "stays"), [("m.onnx.0a1b2c3d.data", False), ("weights.bin", True)])
def test_only_a_data_file_that_an_export_named_is_removed(name, stays, tmp_path):
    ir.save(numbered(1), tmp_path / "m.onnx", external_data=name)
    save(tmp_path / "m.onnx", 2)
    assert (tmp_path / name).exists() == stays


@pytest.mark.parametrize("old", [b"", b"m.onnx.data", ir.to_proto(numbered(1)).SerializeToString()], ids=len)
def test_a_file_that_the_replaced_model_did_not_use_stays(old, tmp_path):
    (tmp_path / "m.onnx").write_bytes(old)
    (tmp_path / "m.onnx.data").write_text("mine")
    save(tmp_path / "m.onnx", 2, False)
    assert (tmp_path / "m.onnx.data").read_text() == "mine"


def test_a_data_file_that_is_an_input_stays(tmp_path):
    save(path := tmp_path / "m.onnx", 1)
    loaded, data = ir.load(path), tmp_path / "m.onnx.data"
    with pytest.raises(InputError, match="one of the inputs"):
        save(path, 2, inputs=[data])
    with pytest.raises(InputError, match="one of the inputs"), saving(loaded, path, True):
        pass
    save(path, 2, False, inputs=[data])
    assert (loaded.graph.initializers["w"].const_value.numpy() == 1).all()


def test_replaced_files_keep_their_modes(tmp_path):
    model, data, report, pair = (tmp_path / name for name in ("m.onnx", "m.onnx.data", "report", "pair"))
    save(model, 1, False)
    model.chmod(0o600)
    save(model, 2)
    assert (mode(model), mode(data)) == (0o600, 0o600)
    data.chmod(0o640)
    save(model, 3)
    assert (mode(model), mode(data)) == (0o600, 0o640)
    for file in (report, pair):
        file.touch(0o600)
    with replacing(report) as staged:
        staged.write_text("new")
        (new := staged.with_name("new")).write_text("new")
        move_together([new], [pair])
    assert [(mode(file), file.read_text()) for file in (report, pair)] == [(0o600, "new")] * 2


def test_files_that_cannot_all_move_stay_as_they_were(tmp_path):
    (staged := tmp_path / "staged").mkdir()
    for name in "ab":
        (tmp_path / name).write_text("old")
    (staged / "b").write_text("new")
    with pytest.raises(InputError, match="cannot write"):
        move_together([staged / "a", staged / "b"], [tmp_path / "a", tmp_path / "b"])
    assert [(tmp_path / name).read_text() for name in "ab"] == ["old", "old"]


TABLE = np.random.default_rng(0).standard_normal((64, 64)).astype("f")
ALMOST = np.append(TABLE.ravel()[:-1], np.float32(7)).reshape(64, 64)
BUNDLE = {
    "onnx/a.onnx": {"table": TABLE, "own": TABLE + 1, "small": np.ones(3, "f")},
    "onnx/b.onnx": {"tied": np.asfortranarray(TABLE), "again": TABLE, "table": ALMOST, "bits": TABLE.view("i")},
    "other/c.onnx": {"table": TABLE},
}


@pytest.mark.parametrize(
    ("external", "data"),
    [
        (None, ["onnx/shared.data"]),
        (True, ["onnx/a.onnx.data", "onnx/b.onnx.data", "onnx/shared.data", "other/c.onnx.data"]),
        (False, []),
    ],
)
def test_a_folder_stores_shared_weights_once(external, data, tmp_path):
    (source := tmp_path / "source").write_text("words")
    models, folder = {name: holding(**weights) for name, weights in BUNDLE.items()}, tmp_path / "out"
    with saving_folder(models, {"config.json": b"{}", "text/words": source}, folder, external) as staged:
        assert (staged / "onnx/a.onnx").exists() and not folder.exists()
    for name, weights in BUNDLE.items():
        np.testing.assert_equal(weights_of(folder / name), weights)
        np.testing.assert_equal(onnxruntime.InferenceSession(folder / name).run(None, {}), list(weights.values()))
    files = sorted([*BUNDLE, *data, "config.json", "text/words"])
    assert json.loads((folder / "onnxport.json").read_text()) == {"format": 1, "files": files}
    assert (folder / "text/words").read_text() == source.read_text()
    copies = sum((folder / file).stat().st_size for file in files) // TABLE.nbytes
    assert copies == (7 if external is False else 5)


def test_weights_that_cannot_be_equal_are_not_hashed(monkeypatch):
    monkeypatch.setattr(sharing, "_digest", lambda _: pytest.fail("hashed"))
    assert not sharing.shared_weights({"a": holding(v=TABLE, w=TABLE.copy()), "b": holding(v=-TABLE, w=TABLE.ravel())})


@pytest.mark.parametrize(
    "name",
    [
        *("", ".", "/x", "../x", "a/../../x", "a//b", "a\\b", "C:x", "x\0"),
        *("onnxport.json", "onnx", "ONNX/A.onnx", "onnx/a.onnx/x", "onnx/a.onnx.data", "onnx/shared.data"),
    ],
)
def test_a_name_that_leaves_the_folder_or_clashes_is_refused(name, tmp_path):
    saved = saving_folder({"onnx/a.onnx": numbered(1)}, {name: b""}, tmp_path / "out")
    with pytest.raises(InputError, match=r"not a path inside|clashes"), saved:
        pass
    assert not names(tmp_path)


@pytest.mark.parametrize("can_exchange", [True, False])
def test_a_folder_replaces_an_empty_one_and_its_own_kind(can_exchange, tmp_path, monkeypatch):
    if not can_exchange:
        monkeypatch.setattr(folders, "_exchange", lambda *_: False)
    (folder := tmp_path / "out").mkdir(0o700)
    (link := tmp_path / "link").symlink_to(folder)
    save_folder(folder, 1)
    (folder / "number").chmod(0o600)
    save_folder(link, 2)
    with contextlib.suppress(ZeroDivisionError), saving_folder({"m.onnx": numbered(3)}, {}, folder):
        raise ZeroDivisionError
    assert number_of_folder(folder) == 2 and names(tmp_path) == ["link", "out"]
    assert (mode(folder), mode(folder / "number")) == (0o700, 0o600)


def test_a_file_that_no_export_wrote_is_in_the_way(tmp_path):
    save_folder(folder := tmp_path / "out", 1)
    with pytest.raises(InputError, match="holds 'onnx/notes'"), saving_folder({}, {}, folder):
        (folder / "onnx/notes").touch()
    with pytest.raises(InputError, match="holds 'onnx/notes'"):
        check_folder(folder)
    assert number_of_folder(folder) == 1


@pytest.mark.parametrize("manifest", ["{", "[" * 10_000, '{"format": 2, "files": []}', '{"format": 1}'], ids=len)
def test_a_folder_with_an_unknown_manifest_is_not_replaced(manifest, tmp_path):
    (folder := tmp_path / "out").mkdir()
    (folder / "onnxport.json").write_text(manifest)
    with pytest.raises(InputError, match=r"holds 'onnxport\.json'"):
        check_folder(folder)


def test_an_unusable_folder_is_named(tmp_path, monkeypatch):
    save_folder(folder := tmp_path / "out", 1)
    (tmp_path / "loop").symlink_to("loop")
    for target, inputs, why in [
        (folder, [folder / "number"], "would delete the input"),
        (folder, [folder], "would delete the input"),
        (folder / "number", [], "is a file"),
        (tmp_path / "absent/out", [], "does not exist"),
        (tmp_path / "loop", [], "cannot write"),
    ]:
        with pytest.raises(InputError, match=why):
            check_folder(target, inputs)
    with pytest.raises(InputError, match="cannot read"), saving_folder({}, {"x": tmp_path / "absent"}, folder):
        pass
    monkeypatch.chdir(folder)
    with pytest.raises(InputError, match="working folder"):
        check_folder(Path())
