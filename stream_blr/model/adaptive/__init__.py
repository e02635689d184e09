"""A calibration that follows drift and holds faults back. See docs/model.md."""

from stream_blr.model.adaptive.model import AdaptiveModel as AdaptiveModel
