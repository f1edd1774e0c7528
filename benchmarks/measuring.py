"""Times processes and ONNX files."""

import os
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass

import onnx
import onnxruntime
import onnxslim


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
