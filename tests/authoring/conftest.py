import pytest
from projects import Author


@pytest.fixture
def author(tmp_path):
    return Author(tmp_path)
