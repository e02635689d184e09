"""Real-time sensor calibration with Bayesian linear regression."""

from typing import TYPE_CHECKING

__all__ = ["BayesianLinearRegression"]

if TYPE_CHECKING:
    from stream_blr.model.exact.regression import BayesianLinearRegression
else:

    def __getattr__(name: str) -> type:
        # Imported on first use, so that the command line starts without numpy and numba.
        if name == "BayesianLinearRegression":
            from stream_blr.model.exact.regression import BayesianLinearRegression

            return BayesianLinearRegression
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
