import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from stream_blr.errors import Unusable
from stream_blr.formats.json import parse


def test_a_malformed_message_is_unusable():
    with pytest.raises(Unusable, match="not JSON"):
        parse(b'{"x": oops}')


@pytest.mark.parametrize("version", ["0.19.0", "0.20.0"])
def test_no_msgspec_is_allowed_whose_decode_error_is_not_a_value_error(version):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    (msgspec,) = (each for each in map(Requirement, project["dependencies"]) if each.name == "msgspec")
    assert version not in msgspec.specifier
