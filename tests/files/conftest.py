import pytest

from tests.files.reading import Reader


@pytest.fixture
def read(tmp_path):
    return Reader(tmp_path)
