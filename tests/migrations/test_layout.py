"""Today's rows are format 2's. If one of these tests fails, stored state needs a migration: see stream_blr.migrations.

A field that is only renamed needs none. Give it the same name in the frozen layout.
"""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from stream_blr.events.flags import EngineFlag, Mark
from stream_blr.migrations import format_2_layout as frozen
from stream_blr.model import activity, clock, departure, header, period_means, recent, spikes
from stream_blr.model.adaptive import state as at
from stream_blr.model.contract import ACTIVITY_WIDTH
from stream_blr.model.exact import kernel as exact_kernel
from stream_blr.model.tag_windows import layout as tag_layout
from stream_blr.model.timing import fleet_time, pace, period_rows, stamps
from tests.model.support import adaptive, exact

any_columns = pytest.mark.parametrize("columns", [1, 2, 5, 14])


def numbered(kind, columns):
    """Return a live row in which each number is its own index, and the frozen layout's views of it."""
    width = {"adaptive": adaptive, "exact": exact}[kind](columns).model.width
    sizes = frozen.row_sizes(kind, columns) | ({"pool": 5, "pooled_x": columns} if kind == "adaptive" else {})
    assert width == frozen.total(sizes)
    row = np.arange(float(width))
    return row, frozen.cut(row, sizes)


def assert_fields(live, names, places):
    assert {name: live[name] for name in live.dtype.names} == frozen.named(names, places)


def assert_views(live, parts, *names):
    for view, name in zip(live, names, strict=True):
        assert_array_equal(view, parts[name], name)


@any_columns
def test_the_header_is_as_stored(columns):
    row, parts = numbered("exact", columns)
    for module, names, part in (
        (clock, frozen.CLOCK, "clock"),
        (header, frozen.COUNTS, "counts"),
        (header, frozen.ACCEPTED, "accepted"),
    ):
        assert_array_equal([getattr(module, name.upper()) for name in names], parts[part])
    assert_array_equal(np.concatenate(header.ranges_of(row, columns)), parts["ranges"])


@any_columns
def test_an_exact_row_is_as_stored(columns):
    row, parts = numbered("exact", columns)
    assert_fields(exact_kernel.fields_of(row, columns), frozen.EXACT_FIELDS, parts["fields"])
    assert_views(exact_kernel.posterior_of(row, columns), parts, "mean", "ceilings", "factors")


@any_columns
def test_an_adaptive_row_is_as_stored(columns):
    row, parts = numbered("adaptive", columns)
    comparison = [name.replace("departure", "lead") for name in frozen.COMPARISON]
    assert_fields(at.comparison_of(row, columns), comparison, parts["comparison"])
    assert_views(at.static_fit_of(row, columns), parts, "static_frozen", "static_mean", "static_factors")
    assert_fields(at.fields_of(row, columns), frozen.ADAPTIVE_FIELDS, parts["fields"])
    assert_fields(at.small_signal_of(row, columns), ("last_effect", "evidence"), parts["fields"][2:4])
    assert_views(at.inputs_of(row, columns), parts, "origin", "centre", "variance")
    assert_fields(at.pool_of(row, columns), ("length", "steps", "y_covariance", "pairs", "y_total"), parts["pool"])
    assert_array_equal(at.pooled_x_of(row, columns), parts["pooled_x"])

    warm_up = frozen.cut(parts["body"], frozen.warm_up_sizes(columns))
    assert_views(at.prior_of(row, columns), warm_up, "prior_means", "prior_variances")
    buffered = [at.buffered_pair(row, columns, index) for index in range(header.warm_up_pairs(columns))]
    assert_array_equal(np.concatenate(buffered), warm_up["pairs"])

    bank = frozen.cut(parts["body"], frozen.bank_sizes(columns))
    assert_fields(at.trial_of(row, columns), frozen.TRIAL, bank["trial"])
    on_trial = [at.trial_pair(row, columns, index) for index in range(at.TRIAL_PAIRS)]
    assert_array_equal(np.concatenate(on_trial), bank["trial_pairs"])
    for member in range(at.MEMBERS):
        assert_fields(at.head_of(row, columns, member), frozen.MEMBER_HEAD, bank[f"head_{member}"])
        names = (f"{name}_{member}" for name in ("frozen", "mean", "covariance"))
        assert_views(at.member_of(row, columns, member), bank, *names)


def test_an_activity_is_as_stored():
    places = ("VALUE", "RUN", "LONGEST_ENDED", "MOVES", "FIRST_SEEN", "CONDITIONS", "PLATEAUS")
    assert [getattr(activity, name) for name in places] == list(range(7))
    assert (activity.LEVEL, activity.DEPARTURE, ACTIVITY_WIDTH) == (16, 22, 25)
    plateaus = " ".join(activity.Plateaus.__annotations__)
    assert plateaus == "main_column longest confirmed misfit longest_value last_value run_pairs run_y run_noise unrest"
    assert " ".join(spikes.Level.__annotations__) == "readings latest reach lowest highest doubted"
    assert " ".join(departure.Departure.__annotations__) == "time weight mean_square"


def test_clocks_and_periods_are_as_format_3_stores_them():
    assert " ".join(stamps.Clock.__annotations__) == (
        "readings latest pace support settled leaps left landing landing_print longest_gap has_backlog walked "
        "walked_to walk_gap rival_start rival_time rival_support heard beats absence"
    )
    fleet = " ".join(fleet_time.FleetTime.__annotations__)
    assert fleet == "time seconds voters candidate lead heard_in_round heard_in_last_round"
    context = list(pace.Pace.__annotations__)
    assert " ".join(context) == "stamps last_time last_gap second_gap third_gap usual_gap repeated_at y_share y_seconds"
    assert context[pace.LATEST_GAPS] == ["last_gap", "second_gap", "third_gap"]
    columns = "TIME END READINGS STAMPS SECONDS SQUARED_SECONDS PACE KIND SCATTER VALUES"
    assert [getattr(period_rows, name) for name in columns.split()] == list(range(10))
    values = " ".join(period_means.Values._fields)
    assert values == "estimate lasting_std fading_std fading_seconds noise shared_noise tail_weight unsettled_seconds"


def test_tags_and_recent_readings_are_as_format_3_stores_them():
    assert " ".join(recent.RECENT_FIELDS) == (
        "readings last_reading longest_gap longest_gap_at usual_pause usual_pause_at off_bits samples sampled_at "
        "counted_since longest_is_rare usual_is_rare"
    )
    assert " ".join(tag_layout.SENSOR.names) == "begun open_count heard last_sent trail trailed_at behind_at"
    assert " ".join(tag_layout.WINDOW.names) == (
        "time stamp last waited marks topic partition offset index is_stamped is_aside is_in_order is_open "
        "has_numbers has_news wants_source was_sent was_y_sent"
    )


def test_flags_have_the_bits_that_format_3_stores():
    stored = {
        16: "ALREADY_LEARNED HIDDEN LATE RETRACTED INCOMPLETE DUPLICATE NETWORK MAINTENANCE QUERY OUT_OF_TOLERANCE",
        32: "WRONG_CLOCK CLOCK_PUT_RIGHT OUT_OF_TURN CHECK SERVICED",
        44: "NO_READING FIRST_CYCLE LAPSE",
        48: "IN_ORDER REVISED",
    }
    bits = {name: 1 << bit for first, names in stored.items() for bit, name in enumerate(names.split(), first)}
    assert bits.items() <= {flag.name: flag.value for flag in (*EngineFlag, *Mark)}.items()
