"""Rows that format 1 stored go on where they left off."""

import json
from pathlib import Path

import numpy as np
import pytest

from stream_blr.migrations import format_1_values, migrate_row
from stream_blr.model.adaptive import state as at
from tests.model.support import adaptive, exact

SAMPLES = Path(__file__).parents[1] / "compatibility" / "format-1"
# Written by the release that had format 1: rows in each phase, with what it derived and predicted from them.
PHASES = json.loads((Path(__file__).parent / "format-1-rows.json").read_text())
NEW = {"adaptive": adaptive, "exact": exact}


def migrated(kind: str, columns: int, row: list[float]):
    sensor = NEW[kind](columns)
    sensor.states = migrate_row(kind, columns, np.array(row))[np.newaxis]
    assert sensor.model.is_valid(sensor.states[0])
    return sensor


@pytest.mark.parametrize("sample", ["adaptive", "exact", "late"])
def test_exported_rows_keep_their_figures(sample):
    for entry in json.loads((SAMPLES / sample / "export.json").read_text())["calibrations"]:
        kind, shown = entry["model"]["kind"], entry["coefficients"]
        columns = 1 + len(entry["features"]) * entry["model"]["degree"]
        sensor = migrated(kind, columns, entry["state"])
        assert sensor.vitals.pairs[0] == entry["n"]
        values = format_1_values(kind, columns, sensor.states[0])
        assert values is None if shown is None else values == pytest.approx([one["value"] for one in shown.values()])


@pytest.mark.parametrize("name", PHASES)
def test_a_row_in_any_phase_gives_the_same_coefficients_and_next_estimate(name):
    phase = PHASES[name]
    sensor = migrated(phase["kind"], 2, phase["row"])
    values = format_1_values(phase["kind"], 2, sensor.states[0])
    assert values is None if phase["values"] is None else values == pytest.approx(phase["values"], rel=1e-9)
    if phase["values"] is not None:
        estimates = sensor.step([1, 12], np.nan, phase["time"])
        assert [estimates.mean[0], estimates.std[0]] == pytest.approx(phase["estimate"], rel=1e-9)


def test_the_static_fit_starts_from_the_static_member_and_learns_as_it_does():
    sensor = migrated("adaptive", 2, PHASES["adaptive, settled"]["row"])
    row = sensor.states[0]
    x, before = np.array([1.0, 14.0]), at.static_fit_of(row, 2).mean.copy()
    sensor.step(x, x @ before + 0.2, PHASES["adaptive, settled"]["time"])
    static = at.member_of(row, 2, 0).mean @ (x - at.inputs_of(row, 2)[0])
    assert x @ (at.static_fit_of(row, 2).mean - before) == pytest.approx(static - x @ before, rel=0.5)


@pytest.mark.parametrize("kind", NEW)
def test_a_row_of_another_length_is_refused(kind):
    with pytest.raises(ValueError, match="format 1 row"):
        migrate_row(kind, 3, np.array(PHASES[f"{kind}, settled"]["row"]))


def test_the_coefficients_during_a_warm_start_leave_out_a_gross_pair():
    x = np.column_stack([np.ones(6), [5, 7, 9, 11, 13, 15]])
    y = x @ [1, 0.8] + [0.1, -0.1, 500, 0.1, -0.1, 0]
    prior_variance, sound = 1e4, y < 100  # so wide a prior that only the other pairs can expose the spike
    row = np.zeros(len(PHASES["adaptive, settled"]["row"]))
    fields, body = row[18:], row[43:]
    fields[1:3] = len(y), 1.0  # the pairs buffered, and the prior's noise
    body[2:4] = prior_variance
    body[4:28] = np.column_stack([x, y, np.zeros(6)]).ravel()
    expected = np.linalg.solve(x[sound].T @ x[sound] + np.eye(2) / prior_variance, x[sound].T @ y[sound])
    assert format_1_values("adaptive", 2, migrate_row("adaptive", 2, row)) == pytest.approx(expected)
