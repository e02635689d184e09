"""Real-time sensor calibration with Bayesian linear regression."""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["BayesianLinearRegression", "Calibrator"]

if TYPE_CHECKING:
    from stream_blr.api import Calibrator
    from stream_blr.model.exact.regression import BayesianLinearRegression
else:
    _HOMES = {"BayesianLinearRegression": "stream_blr.model.exact.regression", "Calibrator": "stream_blr.api"}

    def __getattr__(name: str) -> type:
        # Imported on first use, so that the command line starts without numpy and numba.
        if name in _HOMES:
            return getattr(import_module(_HOMES[name]), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
