"""A calibration that is assumed not to drift."""

from stream_blr.model.exact.model import ExactModel as ExactModel
