"""Corrects each unit by what the units at other sites get wrong at the same time.

A *station* is a unit with a reference. Its *residual* is y less the estimate of its lasting calibration. Time is cut
into *slots*, and a station's *window* holds its last residual in each recent slot. Everything else follows from the
windows, so it does not matter in which order they were filled, or where.

signals   the sites' residuals in each slot, and what they agree on
weights   how well that predicts a station some slots later
kernel    fills the windows and works out each unit's term, step by step. Start here
terms     adds a term to an estimate
"""
