"""A .pt2 file needs consent if torch would unpickle any of it, whichever layout it has."""

import fractions
import io
import zipfile

import pytest
import torch
from torch._export.serde import schema, serialize

import onnxport


def pickled(item):
    torch.save(item, buffer := io.BytesIO())
    return buffer.getvalue()


@pytest.fixture(scope="module")
def program():
    return torch.export.export(torch.nn.Linear(4, 3), (torch.randn(2, 4),))


def in_old_layout(path, program, suffix, constants, others=()):
    """As torch 2.7 and earlier saved it."""
    parts = serialize.serialize(program)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("serialized_exported_program.json", parts.exported_program)
        archive.writestr(f"serialized_state_dict.{suffix}", pickled(program.state_dict))
        archive.writestr(f"serialized_constants.{suffix}", pickled(constants))
        archive.writestr("serialized_example_inputs.pt", parts.example_inputs)
        archive.writestr("version", ".".join(map(str, schema.SCHEMA_VERSION)))
        for name in others:
            archive.writestr(name, "pt2")
    return path


@pytest.mark.parametrize("suffix", ["pt", "json"])
@pytest.mark.parametrize("others", [[], ["extra_files/archive_format"]])
def test_objects_in_the_old_layout_need_consent(tmp_path, program, suffix, others):
    path = in_old_layout(tmp_path / "old.pt2", program, suffix, {"rate": fractions.Fraction(1, 3)}, others)
    with pytest.raises(onnxport.InputError, match=f"serialized_constants.{suffix}.*--allow-pickle"):
        onnxport.export(path, None, framework="torch")


def test_the_old_layout_with_only_tensors_exports(tmp_path, program):
    path = in_old_layout(tmp_path / "old.pt2", program, "pt", {})
    assert onnxport.export(path, None, framework="torch").report.verified


@pytest.mark.parametrize(("keeps", "message"), [(False, "--allow-pickle"), (True, "the same name")])
def test_the_case_of_a_members_name_hides_nothing(tmp_path, program, keeps, message):
    torch.export.save(program, buffer := io.BytesIO())
    with zipfile.ZipFile(buffer) as saved, zipfile.ZipFile(tmp_path / "model.pt2", "w") as archive:
        for name in saved.namelist():
            if name.endswith(".pt"):
                archive.writestr(name.replace(".pt", ".PT"), pickled(((fractions.Fraction(1, 3),), {})))
            if keeps or not name.endswith(".pt"):
                archive.writestr(name, saved.read(name))
    with pytest.raises(onnxport.InputError, match=message):
        onnxport.export(tmp_path / "model.pt2", None, framework="torch")
