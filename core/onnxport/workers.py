"""For plugins whose library is fetched into the user's cache, or runs in a process of its own."""

from onnxport._workers.cache import Download
from onnxport._workers.process import Worker
from onnxport._workers.runtime import WorkerRuntime

__all__ = ["Download", "Worker", "WorkerRuntime"]
