"""Tests the installed package, which onnxport finds by its entry point. Two ONNX files stand for the detectors."""

import onnx
import onnx.parser
import pytest

import onnxport


def detector(path, boxes):
    """It finds the same two boxes in any image."""
    text = f"""
        <ir_version: 8, opset_import: ["": 17]>
        detector (float[1, 8, 8] image) => (float[2, 4] boxes, float[1, 8, 8] heat) {{
            boxes = Constant <value = float[2, 4] {{{boxes}}}> ()
            heat = Sigmoid(image)
        }}"""
    onnx.save(onnx.parser.parse_model(text), path)
    return path


@pytest.fixture
def original(tmp_path):
    return detector(tmp_path / "original.onnx", "0, 0, 50, 50, 60, 60, 90, 99")


def test_boxes_may_come_in_another_order(original, tmp_path):
    report = onnxport.compare(original, detector(tmp_path / "port.onnx", "60, 60, 90, 98, 0, 0, 50, 50"))
    assert report.verified
    assert {"a bright corner", "a bright corner, mirrored"} <= {probe.label for probe in report.probes}


def test_a_box_that_moved_is_a_mismatch(original, tmp_path):
    with pytest.raises(onnxport.MismatchError, match="1 of 2 boxes have no counterpart"):
        onnxport.compare(original, detector(tmp_path / "port.onnx", "60, 60, 90, 80, 0, 0, 50, 50"))
