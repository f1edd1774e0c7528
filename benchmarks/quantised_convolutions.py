"""Races our int8 convolutional networks against ONNX Runtime's quantize_static, on one thread and by CPU time.

    python benchmarks/quantised_convolutions.py resnet-50
    python benchmarks/quantised_convolutions.py FOLDER_OF_cifar_resnet20_v1

Both sides get the same crops of the two photographs that come with scikit-learn. The error is measured against the
float file, on other crops.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime
from onnxruntime import quantization
from PIL import Image
from sklearn.datasets import load_sample_images

import onnxport

CALIBRATED, TESTED, ROUNDS, LEAST_SECONDS = 24, 16, 7, 0.03
MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
# Its defaults, and its most precise settings that are also safe on x86 CPUs without VNNI.
PEERS = {
    "quantize_static": {},
    "quantize_static, 7 bits by channel": {
        "per_channel": True,
        "reduce_range": True,
        "activation_type": quantization.QuantType.QUInt8,
    },
}


def crops(count, side, seed):
    random, photographs, found = np.random.default_rng(seed), load_sample_images().images, []
    for _ in range(count):
        photograph, size = photographs[random.integers(2)], random.integers(100, 420)
        top, left = (random.integers(each - size) for each in photograph.shape[:2])
        found.append(Image.fromarray(photograph[top : top + size, left : left + size]).resize((side, side)))
    return np.ascontiguousarray(((np.float32(found) / 255 - MEAN) / DEVIATION).transpose(0, 3, 1, 2))


def source(name):
    """The model, the name of its input, and the side of its images."""
    if name != "resnet-50":
        return name, "data", 32
    import transformers

    return transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50"), "pixel_values", 224


class Batches(quantization.CalibrationDataReader):
    def __init__(self, name, images):
        self._batches = ({name: image[None]} for image in images)

    def get_next(self):
        return next(self._batches, None)


def runner(path, name):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(path, options)
    return lambda images: session.run(None, {name: images})[0]


def seconds(run, images):
    """Of one run, once the file's weights are back in the CPU's cache."""
    run(images)
    start, count = time.process_time(), 0
    while (spent := time.process_time() - start) < LEAST_SECONDS:
        run(images)
        count += 1
    return spent / count


def error(logits, expected):
    cosines = (logits * expected).sum(1) / np.linalg.norm(logits, axis=1) / np.linalg.norm(expected, axis=1)
    return (
        f"1 less the cosine {1 - cosines.mean():.2g}, top label {np.mean(logits.argmax(1) == expected.argmax(1)):.2f}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    model, name, side = source(parser.parse_args().model)
    data, tested, inputs = crops(CALIBRATED, side, 0), crops(TESTED, side, 1), {name: ("batch", 3, side, side)}
    with tempfile.TemporaryDirectory() as scratch:
        paths = {each: Path(scratch, f"{index}.onnx") for index, each in enumerate(["ours", "float32", *PEERS])}
        onnxport.export(model, inputs, paths["float32"], verify=False)
        print(onnxport.export(model, inputs, paths["ours"], quantize="int8", data=data, verify=False).report)
        for peer, settings in PEERS.items():
            quantization.quantize_static(paths["float32"], paths[peer], Batches(name, data), **settings)
        runs = {each: runner(path, name) for each, path in paths.items()}
    expected = runs["float32"](tested)
    for each, run in runs.items():
        ratios = [seconds(run, tested[:1]) / seconds(runs["ours"], tested[:1]) for _ in range(ROUNDS)]
        print(
            f"{each}: ours is {statistics.median(ratios):.2f} times as fast; {error(run(tested), expected)}", flush=True
        )


if __name__ == "__main__":
    main()
