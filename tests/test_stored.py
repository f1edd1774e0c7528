"""Files that a released version wrote. They are never regenerated: a new format adds files."""

from pathlib import Path

import onnxport

STORED = Path(__file__).parent / "stored"


def test_report_1():
    report = onnxport.Report.from_json((STORED / "report-1.json").read_bytes())
    assert (report.status, report.diagnosis.layer, len(report.layers)) == ("mismatch", "relu1", 13)
    assert report.probes[0].outputs[0].problem in str(report) and "relu1" in report.to_html()


def test_recording_1_verifies_todays_export():
    digits = STORED.parent.parent / "examples" / "digits"
    report = onnxport.export(digits, ["data:batch,1,8,8"], expected=STORED / "recording-1.npz").report
    assert report.verified and [probe.sizes["batch"] for probe in report.probes] == [2, 1, 3]
