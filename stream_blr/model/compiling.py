"""Compiles kernels ahead of their first use, so that no batch waits for the compiler."""

import numpy as np

from stream_blr.model import recent
from stream_blr.model.adaptive import AdaptiveModel
from stream_blr.model.contract import ACTIVITY_WIDTH
from stream_blr.model.exact import ExactModel
from stream_blr.model.exact.regression import BayesianLinearRegression
from stream_blr.model.network.kernel import NetworkSteps, step_network
from stream_blr.model.network.signals import empty_window
from stream_blr.model.tag_windows.kernel import close_overtaken, close_windows, take_tags
from stream_blr.model.tag_windows.layout import WINDOW, Arrivals, Front, Rules, Tags, blank_state, room_for
from stream_blr.model.timing import delays, fleet_time, kernel, pace, period_rows, stamps, weights


def compile_kernels(*parts: str) -> None:
    """Compile kernels, or load them from numba's cache.

    Each part is a kind of model, "clock", "recent", "network", "tags", "delays", or "periods" for means over time.
    "fleet_prior" and "equations" add to the kinds of model that are named. With no part, all are compiled.
    """
    design, values = np.ones((1, 1)), np.ones(1)
    exact = ExactModel(1, intercept=True, coverage=0.95, prior_variance=None, noise_variance=None, forgetting=1)
    for model in (exact, AdaptiveModel(1, intercept=True, coverage=0.95)):
        if model.kind in parts or not parts:
            states, activities = model.initial_state()[np.newaxis], np.zeros((1, ACTIVITY_WIDTH))
            model.step(states, activities, np.zeros(1, np.int64), design, values, values, values)
            model.load_options("fleet_prior" in parts or not parts, "equations" in parts or not parts)
    if "clock" in parts or not parts:
        _compile_clock()
    if "recent" in parts or not parts:
        _compile_recent()
    if "periods" in parts or not parts:
        _compile_periods()
    if "network" in parts or not parts:
        _compile_network()
    if "tags" in parts or not parts:
        _compile_tags()
    if "delays" in parts or not parts:
        _compile_delays()
    if not parts:
        regression = BayesianLinearRegression(n_features=1)
        regression.predict(values)
        regression.learn(values, 1.0)
        regression.learn_many(design, values)


def _compile_clock() -> None:
    clocks, recent_prints = np.zeros((1, stamps.CLOCK_WIDTH)), np.zeros((1, stamps.RECENT_READINGS), np.uint32)
    fleet, zero = np.zeros(fleet_time.FLEET_TIME_WIDTH), np.zeros(1, np.int64)
    kernel.judge_stamps(clocks, recent_prints, fleet, zero, np.zeros(1), zero, np.zeros(1, np.bool_), 1.0, 1.0)


def _compile_recent() -> None:
    none = np.zeros(0, np.int64)
    recent.note_readings(np.zeros((0, recent.RECENT_WIDTH)), none, np.zeros(0), none, np.zeros((0, 0)))


def _compile_delays() -> None:
    none, table = np.zeros(0, np.int64), np.zeros((0, 1))
    lookups = delays.Lookups(table, none, none, none, table, np.zeros((0, 1), np.int64), none)
    delays.look_back(table, table, lookups, 0, 0, np.zeros(1), 0.0, 0.0)


def _compile_network() -> None:
    zero, first = np.zeros(1), np.zeros(1, np.int64)
    steps = NetworkSteps(zero, first, zero, zero, zero, zero, first, zero, zero)
    step_network(empty_window()[np.newaxis], first, steps, 1.0, True)


def _compile_tags() -> None:
    state, closed, none = blank_state(0, 1), room_for(0, 1), np.zeros(0, np.int64)
    rules = Rules(0.0, np.zeros(1), np.zeros(1, np.bool_), 0, 0, 0, 0, False)
    tags = Tags(np.zeros(0, WINDOW), none, none, np.zeros((0, 1)), np.zeros(0, np.bool_))
    arrivals, front = Arrivals(none, np.zeros(0), np.zeros(0), np.zeros(0, np.bool_)), Front(np.zeros(1), 1.0, 0.0)
    take_tags(state, rules, tags, arrivals, front, closed)
    close_overtaken(state, rules, front, 0.0, closed)
    close_windows(state, rules, none, np.zeros(0), False, closed)


def _compile_periods() -> None:
    rows, found = period_rows.new_rows(np.zeros(1), np.zeros(1), np.zeros((1, 1))), np.zeros(1)
    period_rows.tidy(rows, 1.0, 0.0, False, found)
    summary = np.zeros(weights.COVERAGE_WIDTH + rows.shape[1])
    weights.weigh(rows, 0, 0.0, 1.0, 0.0, pace.new_context(0.0, has_coverage=False), found, summary)
    period_rows.squeeze(rows, found, 0)
