"""The adaptive model: a calibration that follows drift."""

from stream_blr.model.exact import ExactModel

MAX_FEATURES = 64


class AdaptiveModel(ExactModel):
    """Learned noise with bounded forgetting."""

    def __init__(self, columns: int, *, intercept: bool, coverage: float) -> None:
        if not 1 <= columns <= MAX_FEATURES + intercept:
            raise ValueError(f"the adaptive model takes up to {MAX_FEATURES} features")
        super().__init__(
            columns,
            intercept=intercept,
            coverage=coverage,
            prior_variance=None,
            noise_variance=None,
            forgetting=0.98,
        )
