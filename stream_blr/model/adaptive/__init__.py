"""The adaptive model: a calibration that follows drift and holds faults back. See docs/model.md.

`kernel.py` takes each step, `state.py` lays out the row, and `workspace.py` the room to work in. Time is counted in
*steps* of the sensor's typical gap between pairs. A sensor is in one of two phases, and `lifecycle.py` moves it between
them:

1. During warm-up its pairs are buffered (`warm_up.py`) and fitted together (`first_fit.py`).
2. Afterwards a *bank* of four Kalman filters, its *members*, predicts and learns (`bank.py`, `members.py`), with a
   static fit to all pairs beside it (`static_fit.py`). Where pairs are fast, one member learns their hourly means
   (`pooling.py`).

Before the bank learns a pair, `screening.py` looks for faults in its own values, and `changes.py` decides whether it
shows a new calibration, from the evidence of `trial.py` and `rescaling.py`.
"""

from stream_blr.model.adaptive.model import AdaptiveModel as AdaptiveModel
