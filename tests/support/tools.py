"""Programs that tests need beyond Python."""

import os

import pytest


def unavailable(cause):
    """A tool that is missing skips a test, except in CI."""
    if os.environ.get("STREAM_BLR_REQUIRE_TOOLS"):
        pytest.fail(f"CI needs it, but {cause}")
    pytest.skip(str(cause))
