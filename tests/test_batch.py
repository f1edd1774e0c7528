import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from xml.etree import ElementTree

import pytest

import onnxport
from onnxport._commands.batch.journal import Journal
from onnxport._commands.batch.outcome import Outcome
from onnxport._commands.batch.plan import Task, plan

DIGITS = Path(__file__).parent.parent / "examples" / "digits"
COMMAND = [sys.executable, "-m", "onnxport", "batch"]
# The benchmark's size is ONNXPORT_TEST_MODELS=200.
MODELS = int(os.environ.get("ONNXPORT_TEST_MODELS", 20))
BROKEN = {
    "m000": ("-0000.params", lambda data: data[:1000], "bad input"),
    "m001": ("-0000.params", lambda data: b"version https://git-lfs.github.com/spec/v1\n", "bad input"),
    "m002": ("-symbol.json", lambda data: data[:-40], "bad input"),
    "m003": ("-symbol.json", lambda data: data.replace(b'"Dropout"', b'"Teleport"'), "unsupported"),
    "m004": ("-0000.params", lambda data: data.replace(b"fc1_bias", b"fc9_bias"), "bad input"),
}


def store(folder, count):
    folder.mkdir(exist_ok=True)
    for number in range(count):
        shutil.copy(DIGITS / "digits-symbol.json", folder / f"m{number:03}-symbol.json")
        shutil.copy(DIGITS / "digits-0020.params", folder / f"m{number:03}-0000.params")
    return folder


@pytest.fixture
def arguments(tmp_path):
    folder = store(tmp_path / "model store", MODELS)
    for name, (ending, spoil, _) in BROKEN.items():
        (folder / f"{name}{ending}").write_bytes(spoil((folder / f"{name}{ending}").read_bytes()))
    return [folder, "-o", tmp_path / "out", "--input", "data:batch,1,8,8", "--jobs", "2"]


def batch(*arguments):
    done = subprocess.run([*COMMAND, *arguments, "--json"], capture_output=True, text=True)
    return done.returncode, {model["name"]: model for model in json.loads(done.stdout)["models"]}


def wait_for_files(out, count, process):
    while len(list(out.glob("*.onnx"))) < count:
        assert process.poll() is None
        time.sleep(0.02)


def assert_complete(out):
    models = json.loads((out / "batch.json").read_text())["models"]
    assert {each["name"]: each["status"] for each in models if each["status"] != "verified"} == {
        name: status for name, (_, _, status) in BROKEN.items()
    }
    assert all(each["message"] for each in models if each["name"] in BROKEN)
    assert len(list(out.glob("*.onnx"))) == MODELS - len(BROKEN) and not list(out.glob(".onnxport-*"))
    suite = ElementTree.parse(out / "batch.xml").find("testsuite")
    assert (suite.get("tests"), len(suite.findall("testcase/error"))) == (str(MODELS), len(BROKEN))


def test_a_killed_batch_resumes_and_a_rerun_does_only_what_changed(arguments, tmp_path):
    process = subprocess.Popen([*COMMAND, *arguments])
    wait_for_files(tmp_path / "out", 5, process)
    process.send_signal(signal.SIGKILL)
    process.wait()
    code, models = batch(*arguments)
    assert code == 2 and any(each["unchanged"] for each in models.values())
    assert_complete(tmp_path / "out")

    (arguments[0] / "m005-0000.params").touch()
    (tmp_path / "out" / "m006.onnx").unlink()
    shutil.copy(DIGITS / "digits-0020.params", arguments[0] / "m007-0001.params")
    _, models = batch(*arguments)
    assert {name for name, each in models.items() if not each["unchanged"]} == {*BROKEN, "m005", "m006", "m007"}


def test_on_dask_a_killed_worker_loses_nothing(arguments, tmp_path):
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address=None, processes=True) as cluster:
        start = [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address, "--nthreads", "1"]
        workers = [subprocess.Popen([*start, "--no-nanny", "--no-dashboard", "--host", "127.0.0.1"]) for _ in range(2)]
        try:
            cluster.wait_for_workers(2, timeout=120)
            process = subprocess.Popen([*COMMAND, *arguments, "--scheduler", cluster.scheduler_address])
            wait_for_files(tmp_path / "out", 2, process)
            workers[0].kill()
            assert process.wait() == 2
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()
    assert_complete(tmp_path / "out")


def test_a_manifest_mixes_frameworks_and_a_crash_fails_one_model(tmp_path):
    pytest.importorskip("torch")
    store(tmp_path / "mx", 1)
    (tmp_path / "nets.py").write_text("import torch\ndef linear(): return torch.nn.Linear(4, 2).eval()\n")
    (tmp_path / "crash.py").write_text("import os\nos.abort()\n")
    (tmp_path / "store.toml").write_text("""\ufeff
        [defaults]
        opset = 18
        [[model]]
        source = "mx"
        name = "crashes"
        plugins = ["crash.py"]
        [[model]]
        source = "mx/m000"
        name = "faces/embedding"
        inputs = ["data:batch,1,8,8"]
        outputs = ["fc1"]
        [[model]]
        source = "nets.py:linear"
        inputs = ["x:batch,4"]
    """)
    code, models = batch(tmp_path / "store.toml", "-o", tmp_path / "out")
    statuses = {name: each["status"] for name, each in models.items()}
    assert code == 70 and statuses == {"crashes": "crashed", "faces/embedding": "verified", "linear": "verified"}
    assert models["faces/embedding"]["report"]["outputs"][0]["name"] == "fc1"


def test_a_model_that_hangs_times_out(tmp_path):
    (tmp_path / "hang.py").write_text("import time\ntime.sleep(600)\n")
    _, models = batch(
        store(tmp_path / "mx", 1), "-o", tmp_path / "out", "--plugin", tmp_path / "hang.py", "--timeout", "1"
    )
    assert models["m000"]["status"] == "timed out"


def test_an_old_success_does_not_outlive_a_failure(tmp_path):
    arguments = [store(tmp_path / "mx", 1), "-o", tmp_path / "out", "--input", "data:1,1,8,8", "--no-verify"]
    assert batch(*arguments)[0] == 0
    assert batch(*arguments, "--force", "--timeout", "0.1")[1]["m000"]["status"] == "timed out"
    assert not batch(*arguments)[1]["m000"]["unchanged"]


def test_a_model_whose_data_changed_while_it_ran_is_not_skipped(tmp_path):
    model, data, journal = tmp_path / "model.json", tmp_path / "data.npz", Journal(tmp_path)
    task = Task("model", model.name, str(tmp_path), str(tmp_path / "model.onnx"), {"data": data.name})
    outcome = Outcome("model", "verified", files=[str(model)])
    model.touch()
    time.sleep(0.05)
    data.touch()
    journal.remember(task, outcome, started_ns=model.stat().st_ctime_ns)
    assert journal.recall(task) is None
    journal.remember(task, outcome, started_ns=data.stat().st_ctime_ns)
    assert journal.recall(task).unchanged


def test_a_folder_is_searched_to_any_depth(tmp_path):
    store(store(tmp_path / "a", 2) / "b", 1)
    (tmp_path / "a" / "m001-symbol.json").unlink()
    assert [task.name for task in plan(tmp_path, tmp_path / "out", {})] == ["a/b/m000", "a/m000", "a/m001"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[[model]\n", "is not TOML"),
        ("", "holds no models"),
        ("format = 2", "has format 2"),
        ("[[models]]\nsource = 'a'", "unknown key 'models'"),
        ("[model]\nsource = 'a'", r"one \[\[model\]\] table for each"),
        ("[[model]]\nname = 'a'", "model 1 .* has no source"),
        ("[[model]]\nsource = 'a'\nname = '../a'", "stays in the output folder"),
        ("[[model]]\nsource = 'a'\npath = 'a.onnx'", "has the key 'path'"),
        ("[[model]]\nsource = 'a'\n[[model]]\nsource = 'b'\nname = './a'", "two models would be written"),
        ("[[model]]\nsource = 'x/a'\n[[model]]\nsource = 'y/A'", "two models would be written to 'a.onnx'"),
    ],
)
def test_a_bad_manifest_is_named(text, message, tmp_path):
    (tmp_path / "store.toml").write_text(text)
    with pytest.raises(onnxport.InputError, match=message):
        plan(tmp_path / "store.toml", tmp_path / "out", {})
