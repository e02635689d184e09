"""Turns a state row of format 1 into one of format 2. Frozen: it must keep giving the same numbers.

Format 1 lacked the time of the first pair, the count of accepted pairs, the exact model's correlation between
neighbouring errors, and the adaptive model's static fit and trial. Each starts from the nearest thing that was stored.
"""

import numpy as np

from stream_blr.migrations import format_2_layout as layout
from stream_blr.migrations.format_2_layout import Floats, cut, named, total

# Format 1's adaptive fields had a count of recent shifts here. Format 2 drops it and appends `last_error`.
_RECENT_SHIFTS = 17


def _old_sizes(kind: str, columns: int) -> dict[str, int]:
    """Return the length of each part of a format 1 row, in their order."""
    header = {"clock": 6, "counts": 8, "ranges": 2 * columns}
    if kind == "exact":
        return header | {"fields": 3, "mean": columns, "ceilings": columns, "factors": layout.triangle(columns)}
    body = max(total(layout.warm_up_sizes(columns)), total(layout.member_sizes(columns)))
    return header | {"fields": 19, "origin": columns, "centre": columns, "variance": columns, "body": body}


def is_format_1(kind: str, columns: int, length: int) -> bool:
    return length == total(_old_sizes(kind, columns))


def migrate_format_1_row(kind: str, columns: int, row: Floats) -> Floats:
    """Return the format 2 row for one of format 1.

    Raises ValueError for a wrong length. The values are not checked: the model's `is_valid` does that afterwards.
    """
    old_sizes, new_sizes = _old_sizes(kind, columns), layout.row_sizes(kind, columns)
    if row.shape != (total(old_sizes),):
        raise ValueError(f"a format 1 row of the {kind} model with {columns} columns has {total(old_sizes)} numbers")
    migrated = np.zeros(total(new_sizes))
    old, new = cut(row, old_sizes), cut(migrated, new_sizes)
    with np.errstate(all="ignore"):
        _migrate_header(old, new)
        if kind == "exact":
            _migrate_exact(old, new)
        else:
            _migrate_adaptive(old, new, columns)
    return migrated


def _migrate_header(old: dict[str, Floats], new: dict[str, Floats]) -> None:
    clock, counts = named(layout.CLOCK[:-1], old["clock"]), named(layout.COUNTS, old["counts"])
    # The first pair's time was not kept. This estimate leaves out pauses, so it errs towards `unverified`.
    first_time = clock["last_time"] - clock["cadence"] * max(counts["pairs"] - 1, 0)
    new["clock"][:] = [*old["clock"], first_time]
    new["counts"][:] = old["counts"]
    # Every pair counts as accepted, and none is in dispute.
    new["accepted"][:] = [counts["pairs"], counts["last_y"], 0.0, 0.0]
    new["ranges"][:] = old["ranges"]


def _migrate_exact(old: dict[str, Floats], new: dict[str, Floats]) -> None:
    new["fields"][: len(old["fields"])] = old["fields"]
    for name in ("mean", "ceilings", "factors"):
        new[name][:] = old[name]


def _migrate_adaptive(old: dict[str, Floats], new: dict[str, Floats], columns: int) -> None:
    new["fields"][:-1] = np.delete(old["fields"], _RECENT_SHIFTS)
    for name in ("origin", "centre", "variance"):
        new[name][:] = old[name]
    learned = named(layout.ADAPTIVE_FIELDS, new["fields"])["learned"]
    if learned == 0:
        # During warm-up, the body is the same in both formats.
        new["body"][: len(old["body"])] = old["body"]
        return
    bank = cut(new["body"], layout.bank_sizes(columns))
    for name, numbers in cut(old["body"], layout.member_sizes(columns)).items():
        bank[name][:] = numbers
    _start_static_fit(new, bank, learned, columns)


def _start_static_fit(new: dict[str, Floats], bank: dict[str, Floats], learned: float, columns: int) -> None:
    """Start the static fit from the bank's static member, in raw units. It stays blank if those overflow."""
    to_raw, lower = layout.to_raw(new["origin"]), np.tril_indices(columns)
    covariance = np.empty((columns, columns))
    covariance[lower] = covariance.T[lower] = bank["covariance_0"]
    unit, diagonal = _factorise(covariance)
    # The factors are stored column by column, with D in place of U's diagonal of ones.
    factors = to_raw @ unit
    np.fill_diagonal(factors, diagonal)
    fit = {
        "static_frozen": to_raw @ bank["frozen_0"],
        "static_mean": to_raw @ bank["mean_0"],
        "static_factors": factors.T[lower],
    }
    if not all(np.isfinite(numbers).all() for numbers in fit.values()):
        return
    for name, numbers in fit.items():
        new[name][:] = numbers
    noise = named(layout.MEMBER_HEAD, bank["head_0"])["scale"]
    new["comparison"][layout.COMPARISON.index("fitted")] = learned
    new["comparison"][layout.COMPARISON.index("squares")] = max(learned - columns, 0.0) * noise


def _factorise(covariance: Floats) -> tuple[Floats, Floats]:
    """Return U and the diagonal of D, such that covariance = UDUᵀ with U unit upper triangular."""
    remainder = covariance.copy()
    unit, diagonal = np.eye(len(covariance)), np.zeros(len(covariance))
    for j in reversed(range(len(covariance))):
        if remainder[j, j] > 0:
            diagonal[j] = remainder[j, j]
            unit[:j, j] = remainder[:j, j] / remainder[j, j]
            remainder -= diagonal[j] * np.outer(unit[:, j], unit[:, j])
    return unit, diagonal
