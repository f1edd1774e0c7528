"""Finds plugins and asks them for things. Each export builds its own set; nothing is global."""

from __future__ import annotations

import dataclasses
import functools
import importlib.metadata
import logging
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import pluggy

from onnxport._model.contracts import Framework, Library
from onnxport._model.errors import InputError, OnnxportError, PluginError
from onnxport._model.options import check_types, several
from onnxport._model.translator import Translator, translators_in
from onnxport._plugins import hookspecs
from onnxport._plugins.registry import Entry, Registry
from onnxport._plugins.user_code import run_file

logger = logging.getLogger("onnxport")


@functools.lru_cache(maxsize=1)
def _installed(_search_path: tuple[str, ...]) -> list[importlib.metadata.EntryPoint]:
    """Reading every package's metadata costs more than a small export, so it is done once for a search path."""
    return list(importlib.metadata.entry_points(group="onnxport"))


class Plugins:
    """The installed plugins, and `extra` ones: objects with hooks, translators, or paths of Python files."""

    def __init__(self, extra: Iterable[object] = ()) -> None:
        self.manager = pluggy.PluginManager("onnxport")
        self.manager.add_hookspecs(hookspecs)
        self.hook = self.manager.hook
        self.origins: dict[str, importlib.metadata.Distribution | None] = {}
        self.broken: dict[str, str] = {}
        self.files: list[Path] = []
        self._loose_translators: list[Entry] = []
        self._makers: dict[int, tuple[str, object]] = {}
        for entry_point in _installed(tuple(sys.path)):
            name = entry_point.name
            try:
                self._register(entry_point.load(), name)
                self.origins[name] = entry_point.dist
            except Exception as error:
                self._report_broken(name, error)
        for plugin in several(extra):
            self._add(plugin)

    def _register(self, plugin: object, name: str) -> None:
        if (wanted := getattr(plugin, "ONNXPORT_API", 1)) not in range(1, hookspecs.API_VERSION + 1):
            raise PluginError(
                f"'{name}' needs hook API {wanted}, but this onnxport has API {hookspecs.API_VERSION}; upgrade onnxport"
            )
        try:
            self.manager.register(plugin, name)
            self.manager.check_pending()
        except pluggy.PluginValidationError:
            self.manager.unregister(plugin)
            raise
        for caller in self.manager.get_hookcallers(plugin) or ():
            collects = caller.spec is not None and not caller.spec.opts.get("firstresult")
            for each in caller.get_hookimpls() if collects else ():
                if each.plugin is plugin and not (each.wrapper or each.hookwrapper):
                    each.function = self._attributed(each.function, name, caller.name)  # type: ignore[misc]

    def _report_broken(self, name: str, error: Exception) -> None:
        self.broken[name] = f"{type(error).__name__}: {error}".splitlines()[0]
        logger.warning("the plugin '%s' is broken and was skipped: %s", name, self.broken[name])

    def _add(self, plugin: object) -> None:
        if isinstance(plugin, int | float | dict):
            raise InputError(f"{plugin!r} is not a plugin; give the path of a Python file")
        if isinstance(plugin, str | os.PathLike):
            self.files.append(Path(plugin))
            name, plugin = Path(plugin).name, run_file(Path(plugin), PluginError)
        else:
            name = getattr(plugin, "__name__", type(plugin).__name__)
        while name in self.origins:
            name += "'"
        self.origins[name] = None
        if not hasattr(plugin, "onnxport_translators"):
            self._loose_translators += [Entry(translator, name) for translator in translators_in(plugin)]
        if not isinstance(plugin, Translator | list | tuple):
            try:
                self._register(plugin, name)
            except (pluggy.PluginValidationError, ValueError) as error:
                raise PluginError(f"the plugin '{name}' is not valid: {str(error).splitlines()[0]}") from None

    def _attributed(self, function: Callable[..., Any], plugin: str, hook: str) -> Callable[..., list[Any]]:
        """`function`, which also notes whose its results and errors are. pluggy keeps neither."""

        def call(*arguments: object) -> list[Any]:
            try:
                things = list(function(*arguments) or ())
            except Exception as error:
                # Going on without a plugin's translators, passes or checks could change the result.
                if hook not in ("onnxport_frameworks", "onnxport_libraries", "onnxport_commands"):
                    raise PluginError(f"the plugin '{plugin}' failed in {hook}: {error!r}") from error
                self._report_broken(plugin, error)
                return []
            self._makers.update({id(thing): (plugin, thing) for thing in things})
            return things

        return call

    def provided(self, hook: str, **arguments: object) -> list[tuple[str, Any]]:
        """Each thing that the plugins return from `hook`, with its plugin's name. Earlier plugins come first."""
        self._makers.clear()
        try:
            things = [thing for result in reversed(getattr(self.hook, hook)(**arguments)) for thing in result]
        except OnnxportError:
            raise
        except Exception as error:
            raise PluginError(f"a wrapper of {hook} failed, or did not return a list of lists: {error!r}") from error
        return [(self._makers.get(id(thing), ("a hook wrapper",))[0], thing) for thing in things]

    def all(self, hook: str, **arguments: object) -> list[Any]:
        return [thing for _, thing in self.provided(hook, **arguments)]

    def frameworks(self) -> dict[str, Framework]:
        return {framework.name: framework for framework in self.all("onnxport_frameworks")}

    def libraries(self) -> dict[str, Library]:
        """A framework keeps its name, and with it its commands."""
        taken = self.frameworks()
        return {library.name: library for library in self.all("onnxport_libraries") if library.name not in taken}

    def framework_for(self, model: object, inputs: object, name: str | None) -> Framework:
        frameworks = self.frameworks()
        if name in frameworks:
            return frameworks[name]
        known = ", ".join(frameworks)
        if name is not None:
            raise InputError(f"no plugin provides the framework '{name}'; there are: {known}")
        # A plain function says nothing of its framework, but its example inputs do.
        inputs = list(inputs.values()) if isinstance(inputs, Mapping) else inputs
        examples = inputs if isinstance(inputs, list | tuple) else [inputs]
        for clue in (model, *(each for each in examples if callable(model) and not isinstance(each, str))):
            if len(claims := [framework for framework in frameworks.values() if framework.recognises(clue)]) == 1:
                return claims[0]
            if claims:
                raise InputError(
                    f"'{model}' could be a model of {' or '.join(each.name for each in claims)}; name its framework"
                )
        what = f"'{model}'" if isinstance(model, str | os.PathLike) else f"a {type(model).__name__}"
        raise InputError(f"no plugin recognises {what} as a model; check it, or name its framework ({known})")

    def registry(self, framework: str) -> Registry:
        provided = self.provided("onnxport_translators", framework=framework)
        entries = [Entry(translator, plugin) for plugin, thing in provided for translator in translators_in(thing)]
        return Registry(framework, [*entries, *self._loose_translators])


def framework_options(framework: Framework | Library, given: Mapping[str, Any]) -> Any:
    known = [field.name for field in dataclasses.fields(framework.options)]
    if unknown := sorted(given.keys() - known):
        raise InputError(f"unknown option '{unknown[0]}'; the options of {framework.name} are: {', '.join(known)}")
    check_types(framework.options, given)
    return framework.options(**given)
