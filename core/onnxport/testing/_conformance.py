"""The tests that every framework plugin and every runtime plugin should pass."""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import onnx_ir as ir
import pytest

import onnxport
from onnxport._commands.inspect.inspection import inspect_model
from onnxport._commands.inspect.subject import load_subject
from onnxport._commands.stages.building import reading_of
from onnxport._commands.stages.capturing import capture_model, started_reference
from onnxport._commands.stages.recording import gather, subject_of
from onnxport._commands.stages.settings import Settings, VerifyOptions, split_options
from onnxport._model.contracts import Pass, Runtime
from onnxport._model.graphs import SOURCE_LAYER
from onnxport._plugins.hookspecs import hookimpl
from onnxport._plugins.manager import Plugins
from onnxport._targets.choice import chosen_runtimes
from onnxport._translate.replace import replace_node
from onnxport._verify.judging.comparison import compare
from onnxport._verify.judging.reruns import Reruns
from onnxport._verify.judging.tolerance import Standard
from onnxport._verify.sides.original import Original


class _Saboteur:
    """Spoils the first layer that computes floats."""

    layer: str | None = None

    def _spoil(self, model: ir.Model) -> None:
        node = next(
            node
            for node in model.graph
            if node.name == node.metadata_props.get(SOURCE_LAYER) and node.outputs[0].dtype == ir.DataType.FLOAT
        )
        self.layer = node.name
        attributes = {name: attribute.value for name, attribute in node.attributes.items()}
        replace_node(model, node, lambda op, *inputs: op.emit(node.op_type, *inputs, **attributes)[0] * 1.5 + 0.25)

    @hookimpl
    def onnxport_passes(self) -> list[Pass]:
        return [Pass("spoil", self._spoil, order=-1, required=True)]


class FrameworkConformance:
    """Subclass it as `Test...`, set `framework`, and write `make_model`. The plugin must be installed."""

    framework: ClassVar[str]
    options: ClassVar[Mapping[str, Any]] = {}
    """Further keywords for `onnxport.export`."""

    def make_model(self) -> tuple[Any, Any]:
        """A float32 model of a few layers, and inputs for it with at least one dynamic dimension."""
        raise NotImplementedError

    def test_loading_the_plugin_imports_nothing_heavy(self) -> None:
        script = (
            "import sys; from onnxport._plugins.manager import Plugins;"
            f"print({self.framework!r} in Plugins().frameworks(), 'numpy' in sys.modules)"
        )
        assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["True", "False"]

    def test_the_model_is_recognised_and_verifies_at_several_sizes(self) -> None:
        report = onnxport.export(*self.make_model(), **self.options).report
        assert report.framework == self.framework and report.verified and not report.weak_outputs
        assert len({tuple(probe.sizes.values()) for probe in report.probes}) > 1

    def test_the_reference_is_repeatable_and_traces_its_outputs(self) -> None:
        hooks, (model, inputs) = Plugins(), self.make_model()
        framework = hooks.framework_for(model, inputs, self.framework)
        shared, own = split_options(self.options, VerifyOptions, framework)
        capture, settings = (
            capture_model(hooks, framework, model, inputs, own),
            Settings.of(hooks, VerifyOptions(**shared)),
        )
        names = [str(value.name) for node in capture.graph for value in node.outputs]
        assert len(set(names)) == len(names) and len({node.name for node in capture.graph}) == len(capture.graph)
        with started_reference(hooks, capture) as reference:
            original, subject = Original(reference()), subject_of(capture, reading_of(capture, hooks)[1])
            probe = gather(original, subject, capture, hooks, settings, extremes=False).recording.observations[0]
            before = {name: array.copy() for name, array in probe.inputs.items()}
            Reruns(probe, original).noisy(3)
            traced, again = original.trace(probe.inputs, names), original.run(probe.inputs)
        np.testing.assert_equal(probe.inputs, before, "the reference changed its inputs")
        np.testing.assert_equal(again, probe.outputs, "measuring noise changed the model")
        for value, output in zip(capture.graph.outputs, again, strict=True):
            assert not compare("", traced[str(value.name)], output, Standard()).problem

    def test_every_node_names_its_layer(self) -> None:
        model, inputs = self.make_model()
        layers = {layer.name for layer in inspect_model(load_subject(model, inputs, (), self.options)).layers}
        graph = onnxport.export(model, inputs, verify=False, **self.options).model.graph
        assert {node.metadata_props.get(SOURCE_LAYER) for node in graph} <= layers

    def test_a_fault_is_caught_and_pinned_to_its_layer(self, tmp_path: Path) -> None:
        saboteur = _Saboteur()
        with pytest.raises(onnxport.MismatchError) as caught:
            onnxport.export(*self.make_model(), tmp_path / "model.onnx", plugins=[saboteur], **self.options)
        report = caught.value.report
        assert report and report.diagnosis and report.diagnosis.layer == saboteur.layer
        assert not list(tmp_path.iterdir())

    def test_a_saved_file_verifies_against_the_model_and_a_recording(self, tmp_path: Path) -> None:
        (model, inputs), file = self.make_model(), tmp_path / "model.onnx"
        recording = onnxport.record(model, inputs, tmp_path / "recording.npz", **self.options)
        onnxport.export(model, inputs, file, verify=False, **self.options)
        assert onnxport.verify(model, file, inputs, **self.options).verified
        assert onnxport.verify(None, file, expected=recording).verified
        assert onnxport.compare(model, file, inputs, first_options=self.options).verified

    def test_a_missing_source_is_a_clear_error(self, tmp_path: Path) -> None:
        with pytest.raises(onnxport.InputError):
            onnxport.export(str(tmp_path / "absent.py:model"), framework=self.framework)


class RuntimeConformance:
    """Subclass it as `Test...`, and set `runtime` to what `--runtime` takes. The plugin must be installed."""

    runtime: ClassVar[str]

    def _runtime(self) -> Runtime:
        return chosen_runtimes(Plugins(), [self.runtime])[0]

    def _file(self, folder: Path, graph: str, imports: str = "") -> Path:
        ir.save(ir.from_onnx_text(f'<ir_version: 9, opset_import: ["": 20{imports}]> {graph}'), folder / "model.onnx")
        return folder / "model.onnx"

    def test_it_names_itself_with_a_version(self) -> None:
        assert any(char.isdigit() for char in self._runtime().description)

    def test_inputs_go_by_name_and_outputs_by_position_at_any_size(self, tmp_path: Path) -> None:
        graph = "g (float[n, 2] b, float[n, 2] a) => (float[n, 2] z, bool[n, 2] y) { z = Sub(a, b) y = Less(a, b) }"
        session = self._runtime().load(self._file(tmp_path, graph))
        for rows in (3, 1):
            a, b = np.random.default_rng(0).standard_normal((2, rows, 2), np.float32)
            difference, less = session({"a": a, "b": b})
            np.testing.assert_equal([difference, less], [a - b, a < b])
            assert (difference.dtype.name, less.dtype.name) == ("float32", "bool")

    def test_it_computes_in_full_precision_and_keeps_earlier_results(self, tmp_path: Path) -> None:
        graph = "g (float[8, 64] a, float[64, 8] b) => (float[8, 8] y) { y = MatMul(a, b) }"
        session = self._runtime().load(self._file(tmp_path, graph))
        a = np.random.default_rng(0).standard_normal((8, 64), np.float32)
        (product,) = session({"a": a, "b": a.T})
        session({"a": a * 2, "b": a.T})
        np.testing.assert_allclose(product, a @ a.T, atol=1e-4)

    def test_an_op_that_it_lacks_is_reported_as_unsupported(self, tmp_path: Path) -> None:
        file = self._file(tmp_path, "g (float[2] x) => (float[2] y) { y = nowhere.Nothing(x) }", ', "nowhere": 1')
        with pytest.raises(onnxport.UnsupportedError):
            self._runtime().load(file)({"x": np.ones(2, np.float32)})
