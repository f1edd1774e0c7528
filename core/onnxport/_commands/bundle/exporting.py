"""Exports several graphs that work together, and publishes them as one folder."""

from __future__ import annotations

import contextlib
import hashlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import onnx_ir as ir

from onnxport._commands.bundle.parts import Export, Part
from onnxport._commands.bundle.whole import joined
from onnxport._commands.stages.building import BuildOptions, build
from onnxport._commands.stages.capturing import capture_model, started_reference
from onnxport._commands.stages.reporting import described, reporting_failure
from onnxport._commands.stages.settings import Settings, VerifyOptions
from onnxport._io.files import StrPath
from onnxport._io.publishing import Layout, check_folder, saving_folder
from onnxport._io.serialise import pieces
from onnxport._model.bundle import Bundle
from onnxport._model.capture import Capture, output_names
from onnxport._model.errors import InputError
from onnxport._model.options import check_types, several
from onnxport._plugins.manager import Plugins
from onnxport._report.report import Report


def capture(
    model: Any, inputs: Any = None, *, framework: str | None = None, plugins: Iterable[object] = (), **options: Any
) -> Capture:
    """One graph for a `Bundle`, from any framework's plugin. `options` are that framework's own."""
    hooks = Plugins(plugins)
    return capture_model(hooks, hooks.framework_for(model, inputs, framework), model, inputs, options)


def export_bundle(bundle: Bundle, folder: StrPath, *, plugins: Iterable[object] = (), **options: Any) -> Report:
    """Verifies each graph and the scenario, and only then writes `folder`. Options and errors are as in `export`."""
    return write(bundle, Path(folder), Order.of(Plugins(plugins), options))


@dataclass(frozen=True)
class FolderOptions:
    """Those of an export that are neither a build's nor verification's."""

    fp16: bool = False
    external_data: bool | None = None
    verify: bool = True


@dataclass(frozen=True)
class Order:
    """The options of an export, read and checked."""

    hooks: Plugins
    settings: Settings
    how: BuildOptions
    wanted: FolderOptions

    @staticmethod
    def names() -> set[str]:
        kinds = (VerifyOptions, BuildOptions, FolderOptions)
        return {field.name for kind in kinds for field in fields(kind)} - {"data", "expected"}

    @classmethod
    def of(cls, hooks: Plugins, options: Mapping[str, Any]) -> Order:
        if unknown := options.keys() - cls.names():
            raise InputError(
                f"a bundle does not take the option '{min(unknown)}'; give inputs through its scenario, "
                "and a framework's own options to capture()"
            )
        of_checks, of_build, of_folder = (
            {field.name: options[field.name] for field in fields(kind) if field.name in options}
            for kind in (VerifyOptions, BuildOptions, FolderOptions)
        )
        check_types(BuildOptions, of_build)
        check_types(FolderOptions, of_folder)
        settings, wanted = Settings.of(hooks, VerifyOptions(**of_checks)), FolderOptions(**of_folder)
        of_build["lossy"] = [*several(of_build.get("lossy", ())), *["float16"] * wanted.fp16]
        of_build["allow_domains"] = several(of_build.get("allow_domains", ()))
        of_build["target"] = settings.target
        return cls(hooks, settings, BuildOptions(**of_build), wanted)


def write(bundle: Bundle, folder: Path, order: Order) -> Report:
    check_bundle(bundle)
    hooks, settings, verify = order.hooks, order.settings, order.wanted.verify
    read = settings.files_read(hooks.files, files_of(bundle))
    check_folder(folder, read)
    settings.check_outputs(None, read, [folder])
    target = replace(settings.target, passes=[*settings.target.passes, *bundle.passes])
    how = replace(order.how, target=target)

    with contextlib.ExitStack() as stack:
        parts = []
        for name, graph in bundle.graphs.items():
            reference = stack.enter_context(started_reference(hooks, graph, needed=verify))
            parts.append(Part(name, graph, build(graph, hooks, how), bundle.path_of(name, how.quantize), reference))
        report = joined(
            bundle, {part.path: described(part.capture, part.built, with_reference=verify) for part in parts}
        )
        export = Export(bundle, parts, hooks, settings, how)

        @contextlib.contextmanager
        def staging(models: Mapping[str, ir.Model], notes: list[str]) -> Iterator[Path]:
            """A verdict against the staged folder raises, and leaves `folder` as it was."""
            layout, by_path = _layout(bundle, how.quantize), {part.path: models[part.name] for part in parts}
            with saving_folder(by_path, bundle.files, folder, order.wanted.external_data, layout) as staged:
                kept = [f"'{name}'" for name in sorted(layout.variants) if (staged / name).exists()]
                notes += [f"kept from an earlier export of this model: {', '.join(kept)}"] * bool(kept)
                yield staged

        with reporting_failure(report):
            report = (export.lossy if how.is_lossy else export.exact)(report, staging, verify=verify)
    return replace(report, path=str(folder))


def files_of(bundle: Bundle) -> list[StrPath]:
    """All that the bundle was read from."""
    side_files = [each for each in bundle.files.values() if isinstance(each, Path)]
    return [*bundle.sources, *side_files, *(file for graph in bundle.graphs.values() for file in graph.files)]


def check_bundle(bundle: Bundle) -> None:
    if not bundle.graphs or (bundle.expected and not bundle.scenario):
        raise InputError("a bundle needs a graph, and a scenario if it has expected results")
    for name, graph in bundle.graphs.items():
        if not isinstance(graph, Capture):
            raise InputError(f"the graph '{name}' is a {type(graph).__name__}; give what capture() returns")
    for name, file in bundle.files.items():
        if not isinstance(file, bytes | Path):
            raise InputError(f"the side file '{name}' is a {type(file).__name__}; give bytes, or a Path to copy")


def _layout(bundle: Bundle, quantize: str | None) -> Layout:
    if not bundle.for_hub:
        return Layout(derived=bundle.derived)
    variants = {bundle.path_of(name, each) for name in bundle.graphs for each in bundle.variants}
    others = variants - {bundle.path_of(name, quantize) for name in bundle.graphs}
    return Layout(True, bundle.derived, _fingerprint(bundle), others)


def _fingerprint(bundle: Bundle) -> str:
    """Equal for two exports of one model, whose files may then stand side by side."""
    digest = hashlib.sha256()
    for name, graph in bundle.graphs.items():
        digest.update(repr([name, [value.name for value in graph.graph.inputs], output_names(graph)]).encode())
        for weight in graph.graph.initializers.values():
            for piece in pieces(weight.const_value) if weight.const_value is not None else ():
                digest.update(piece)
    for name, file in sorted(bundle.files.items()):
        digest.update(name.encode() + (file if isinstance(file, bytes) else b""))
    return digest.hexdigest()
