import gc
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import onnxport
from onnxport._model.memory import paused_garbage_collection
from onnxport._plugins.user_code import call_factory
from tests.core import toy


@pytest.mark.parametrize("enabled", [True, False])
def test_pauses_that_overlap_leave_the_collector_as_it_was(enabled):
    first, second = paused_garbage_collection(), paused_garbage_collection()
    gc.enable() if enabled else gc.disable()
    try:
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert not gc.isenabled()
        second.__exit__(None, None, None)
        assert gc.isenabled() == enabled
    finally:
        gc.enable()


@pytest.mark.parametrize("threads", [1, 4])
@pytest.mark.parametrize("neighbour", ["neighbour_file", "neighbour_package.part"])
def test_each_factory_gets_its_own_neighbours(threads, neighbour, tmp_path):
    for number in range(4):
        file = tmp_path / str(number) / f"{neighbour.replace('.', '/')}.py"
        file.parent.mkdir(parents=True)
        file.write_text(f"NUMBER = {number}")
        (tmp_path / str(number) / "model.py").write_text(
            f"import time; time.sleep(0.01)\nfrom {neighbour} import NUMBER\ndef make(): return NUMBER"
        )
    path = list(sys.path)
    with ThreadPoolExecutor(threads) as pool:
        made = pool.map(lambda number: call_factory(f"{tmp_path}/{number}/model.py:make")[0], range(4))
        assert list(made) == [0, 1, 2, 3] and sys.path == path


def test_exports_from_threads_verify_and_leave_the_process_as_it_was(tmp_path):
    def state():
        return gc.isenabled(), np.geterr(), list(sys.path), sys.stdout, sys.stderr

    def export(number):
        model = toy.Model(("y", "matmul", ["x", "w"]), weights={"w": np.eye(32, dtype="f")[::-1] * (number + 2)})
        return onnxport.export(model, {"x": (2, 32)}, tmp_path / "m.onnx", plugins=[toy], external_data=True)

    before = state()
    with ThreadPoolExecutor(4) as pool:
        assert all(program.report.verified for program in pool.map(export, range(20)))
    assert state() == before and sorted(file.name for file in tmp_path.iterdir()) == ["m.onnx", "m.onnx.data"]
