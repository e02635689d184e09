"""State rows of format 1, which had no checks in the ledger, and no static fit or trial in the adaptive part."""

import numpy as np

from stream_blr.model import clock, ledger
from stream_blr.model.adaptive import AdaptiveModel
from stream_blr.model.adaptive import state as at
from stream_blr.model.adaptive import workspace as ws
from stream_blr.model.adaptive.coefficients import to_raw
from stream_blr.model.adaptive.first_fit import fit_with_prior
from stream_blr.model.contract import Floats
from stream_blr.model.exact.kernel import FIELDS as EXACT_FIELDS
from stream_blr.model.exact.kernel import fields_of, posterior_of
from stream_blr.model.factors import packed_size, symmetric

# The lengths of format 1's clock, ledger and each kind's fields, and the place of the field that is gone.
_CLOCK, _LEDGER, _EXACT_FIELDS, _FIELDS, _RECENT_SHIFTS = 6, 8, 3, 19, 17


def migrate_row(kind: str, columns: int, row: Floats) -> Floats:
    """The present row for one of format 1. Raises ValueError for a wrong length; `is_valid` judges the rest."""
    head = _CLOCK + _LEDGER + 2 * columns
    if kind == "exact":
        own = _EXACT_FIELDS + 2 * columns + packed_size(columns)
        width = ledger.ledger_size(columns) + own + EXACT_FIELDS - _EXACT_FIELDS
    else:
        buffer = 2 * columns + ledger.warm_up_pairs(columns) * (columns + 2)
        own, width = _FIELDS + 3 * columns + max(buffer, _bank_size(columns)), at.row_width(columns)
    if row.shape != (head + own,):
        raise ValueError(f"a format 1 row of the {kind} model with {columns} columns has {head + own} numbers")
    state = np.zeros(width)
    state[:_CLOCK], state[clock.CLOCK_SIZE : ledger.CHECKS] = row[:_CLOCK], row[_CLOCK : _CLOCK + _LEDGER]
    state[ledger.RANGES : ledger.ledger_size(columns)] = row[_CLOCK + _LEDGER : head]
    state[ledger.ACCEPTED], state[ledger.ACCEPTED_Y] = state[ledger.PAIRS], state[ledger.LAST_Y]
    with np.errstate(all="ignore"):
        # The first pair's time was not kept. This leaves out pauses, so it errs towards `unverified`.
        state[clock.FIRST_TIME] = state[clock.LAST_TIME] - state[clock.CADENCE] * max(state[ledger.PAIRS] - 1, 0)
        if kind == "exact":
            added = np.zeros(EXACT_FIELDS - _EXACT_FIELDS)
            state[ledger.ledger_size(columns) :] = np.insert(row[head:], _EXACT_FIELDS, added)
        else:
            _migrate_adaptive(state, columns, row[head:])
    return state


def format_1_values(kind: str, columns: int, intercept: bool, state: Floats) -> Floats | None:
    """The coefficients that an export of format 1 shows beside a row, from its valid migration."""
    if kind == "exact":
        has_estimate = state[ledger.PAIRS] >= fields_of(state, columns).pairs_needed
        return posterior_of(state, columns)[0].copy() if has_estimate else None
    fields = at.fields_of(state, columns)
    if fields.learned > 0:
        fit = AdaptiveModel(columns, intercept=intercept, coverage=0.95).coefficients(state)
        return None if fit is None or fit.correction is None else fit.values + fit.correction
    if fields.prior_noise == 0:
        return None
    work = ws.new_workspace(columns)
    with np.errstate(all="ignore"):
        fit_with_prior(state, at.buffered_pair(state, columns, 0)[:columns], at.Options(intercept, False), work)
        values: Floats = to_raw(work[ws.FIT_ORIGIN, :columns]) @ work[ws.FIT_MEAN, :columns]
    return values if np.isfinite(values).all() else None


def _bank_size(columns: int) -> int:
    return at.member_start(columns, at.MEMBERS) - at.member_start(columns, 0)


def _migrate_adaptive(state: Floats, columns: int, old: Floats) -> None:
    # The fields lose the count of recent shifts and gain the last error, so that their number stays.
    fields = np.append(np.delete(old[:_FIELDS], _RECENT_SHIFTS), 0.0)
    inputs, body = np.split(old[_FIELDS:], [3 * columns])
    is_buffering = old[0] == 0
    rest = [body] if is_buffering else [np.zeros(at.trial_size(columns)), body[: _bank_size(columns)]]
    numbers = np.concatenate([fields, inputs, *rest])
    state[at.fields_start(columns) :][: len(numbers)] = numbers
    if not is_buffering:
        _start_static_fit(state, columns)


def _start_static_fit(state: Floats, columns: int) -> None:
    """The static member is the nearest thing to a fit to all pairs. Factor its covariance as UDUᵀ, in raw units."""
    static, matrix = at.member_of(state, columns, 0), to_raw(at.inputs_of(state, columns)[0])
    rest, unit, diagonal = symmetric(static.covariance, columns), np.eye(columns), np.zeros(columns)
    for j in reversed(range(columns)):
        if rest[j, j] > 0:
            diagonal[j], unit[:j, j] = rest[j, j], rest[:j, j] / rest[j, j]
            rest -= diagonal[j] * np.outer(unit[:, j], unit[:, j])
    unit = matrix @ unit
    np.fill_diagonal(unit, diagonal)
    numbers = matrix @ static.frozen, matrix @ static.mean, unit.T[np.tril_indices(columns)]
    if all(np.isfinite(values).all() for values in numbers):
        for place, values in zip(at.static_fit_of(state, columns), numbers, strict=True):
            place[:] = values
        record = at.record_of(state, columns)
        record.fitted = at.fields_of(state, columns).learned
        record.squares = max(record.fitted - columns, 0.0) * at.head_of(state, columns, 0).scale
