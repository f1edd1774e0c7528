import shutil

import pytest

from tests.promises.running import DIGITS

collect_ignore = ["stored"]


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    shutil.copytree(DIGITS, tmp_path / "examples" / "digits")
    monkeypatch.chdir(tmp_path)
