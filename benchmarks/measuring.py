"""Times processes and ONNX files."""

import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import onnx
import onnxruntime
import onnxslim
import psutil


@dataclass
class Cost:
    seconds: float
    cpu_seconds: float
    megabytes: float


def run_once(command):
    # A child's peak memory starts at its parent's, so a small launcher stands between.
    launcher = (
        "import os, subprocess, sys, time; started = time.perf_counter();"
        "child = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL); _, status, usage = os.wait4(child.pid, 0);"
        "print(time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6);"
        "sys.exit(status != 0)"
    )
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    done = subprocess.run(
        [sys.executable, "-S", "-c", launcher, *command], capture_output=True, text=True, env=environment
    )
    if done.returncode:
        raise RuntimeError(f"{command} failed:\n{done.stderr}")
    return Cost(*map(float, done.stdout.split()))


def cost(command, repeats=3, before=lambda: None):
    """That of the fastest run."""
    return min(((before(), run_once(command))[1] for _ in range(repeats)), key=lambda each: each.seconds)


def private_bytes(process):
    """Its RssAnon and RssShmem. Pages of mapped files do not count, since the system can drop them."""
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # It may end at any moment.
        lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
        return sum(int(line.split()[1]) * 1024 for line in lines if line.startswith(("RssAnon:", "RssShmem:")))
    return 0


def peak_private_memory(command, interval=0.02):
    """The seconds that a command takes, and the most private bytes that its processes held together when sampled."""
    started, peak = time.perf_counter(), 0
    with tempfile.TemporaryFile("w+") as errors:
        child = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=errors)
        while child.poll() is None:
            peak = max(peak, sum(map(private_bytes, [child, *child.children(recursive=True)])))
            time.sleep(interval)
        if child.returncode:
            errors.seek(0)
            raise RuntimeError(f"{command} failed:\n{errors.read()}")
    return time.perf_counter() - started, peak


def latencies(paths, inputs, seconds=8):
    """The median CPU time of each file on one thread. They take turns, so that all meet the same disturbances."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    sessions = [onnxruntime.InferenceSession(path, options) for path in paths]
    times, end = [[] for _ in paths], time.perf_counter() + seconds
    while time.perf_counter() < end or len(times[0]) < 15:
        for session, samples in zip(sessions, times, strict=True):
            feeds = {slot.name: array for slot, array in zip(session.get_inputs(), inputs, strict=True)}
            started = time.thread_time()
            session.run(None, feeds)
            samples.append(time.thread_time() - started)
    return list(map(statistics.median, times))


def node_counts(ours, peers):
    """The peer's is after onnxslim."""
    return len(onnx.load(ours, load_external_data=False).graph.node), len(onnxslim.slim(onnx.load(peers)).graph.node)
