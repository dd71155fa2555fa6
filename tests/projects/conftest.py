import shutil
from contextlib import contextmanager

import pytest
from project_checks import OPEN_ROWS, stock_panel

from gate_runner import GateRunnerError, Project


@pytest.fixture(scope="session")
def holdout_from():
    return str(stock_panel()["date"].unique().sort()[OPEN_ROWS])


@pytest.fixture(scope="session")
def new_folder(tmp_path_factory, holdout_from):
    return Project.create(tmp_path_factory.mktemp("project"), stock_panel(), holdout_from=holdout_from).folder


@pytest.fixture
def project(tmp_path, new_folder):
    """Noise, with 300 open dates and 400 sealed ones, and one look."""
    return Project.open(shutil.copytree(new_folder, tmp_path / "p"))


@pytest.fixture
def unchanged():
    """`with unchanged(folder, words):` requires an error with these words, and the folder's bytes as they were."""

    @contextmanager
    def check(folder, words):
        before = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
        with pytest.raises(GateRunnerError, match=words) as caught:
            yield caught
        assert before == {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}

    return check
