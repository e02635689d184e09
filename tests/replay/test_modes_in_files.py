"""Modes and services through the commands, and in what only a file or a frame has: sorting, repeats and hindsight."""

import json
import random
from io import StringIO

import numpy as np
import pandas as pd
import pytest

from stream_blr import Calibrator
from stream_blr.daemon.routing.merge import Merge
from stream_blr.daemon.routing.routed import bundle, decode_routed, encode_events
from stream_blr.events.flags import EngineFlag
from stream_blr.events.readings import Events, Layout, Readings
from tests.support.fouling import MODE, START, fouling_probe
from tests.support.in_process import Partition, plain
from tests.support.product import stream_blr, write_config

MODES = {"maintenance": "off", "query": "what-if", "serviced": "cleaned"}


def measurements(draw, disorder):
    """Three sensors, every ten minutes, with one of the faults that only a whole file shows."""
    frame = pd.DataFrame({"sensor": ["a", "b", "c"] * 200, "time": START + 600 * (np.arange(600) // 3)})
    frame["raw"] = [draw.uniform(5, 20) for _ in frame.index]
    frame["y"] = [2 * raw + draw.gauss(0, 1) if draw.random() < 0.5 else None for raw in frame["raw"]]
    frame["state"] = [draw.choice(["run"] * 50 + ["cleaned"]) for _ in frame.index]
    if disorder == "overlap":
        frame = pd.concat([frame[300:], frame[:400]])
    elif disorder == "wrong clock":
        frame.loc[300:330, "time"] -= START
    elif disorder == "one stray row":
        frame.loc[300, "time"] -= 7200
    return frame.reset_index(drop=True)


def with_only_predicted(draw, frame):
    """Copies of rows, some unchanged but for their mode. They stand first, last and anywhere, under labels of x.5."""
    places = [-1, len(frame), *draw.sample(range(len(frame)), 80)]
    added = frame.iloc[[min(place + 1, len(frame) - 1) for place in places]].set_axis(np.array(places) + 0.5)
    added = added.assign(
        state=[draw.choice(["off", "what-if"]) for _ in places],
        time=added["time"] + [10**5, *(draw.choice([0, 0, -5000, -(10**7), 10**6, 10**9]) for _ in places[1:])],
        raw=[draw.choice([raw, raw, -9999, 1e9]) for raw in added["raw"]],
        sensor=[draw.choice([name, name, "stranger"]) for name in added["sensor"]],
    )
    return pd.concat([frame, added]).sort_index(kind="stable")


@pytest.mark.parametrize("disorder", ["none", "overlap", "wrong clock", "one stray row"])
@pytest.mark.parametrize(("hindsight", "is_late"), [(False, False), (True, False), (True, True)])
def test_maintenance_and_queries_change_nothing_else_in_a_frame(disorder, hindsight, is_late):
    draw = random.Random(disorder)
    settings = {"input": {"x": ["raw"], "site": "sensor", "mode": MODES}, "output": {"periods": ["1h"]}}
    settings["model"] = {"fleet_prior": True, "network": True}
    frame, references = measurements(draw, disorder), None
    if is_late:
        settings["reference"] = {"stamp": "start", "period_seconds": 3600, "site": "sensor"}
        hours = frame.assign(time=frame["time"] // 3600 * 3600).query("time > 1e9")
        references = 2 * hours.groupby(["sensor", "time"])[["raw"]].mean().set_axis(["y"], axis=1)
        frame, references = frame.drop(columns="y"), references.reset_index()
    alone, beside = Calibrator(settings), Calibrator(settings)
    expected = alone.process(frame, references, hindsight)
    found = beside.process(with_only_predicted(draw, frame), references, hindsight)

    is_added = found.index % 1 != 0
    pd.testing.assert_frame_equal(found[~is_added], expected, check_exact=True, check_index_type=False)
    pd.testing.assert_frame_equal(beside.periods, alone.periods, check_exact=True)
    assert plain(beside.scores()) == plain(alone.scores())
    assert is_added.sum() == 82 and expected["mean"].notna().sum() > 300


def test_replay_gives_the_same_windows_scores_and_export(tmp_path):
    draw = random.Random(0)
    frame, outputs = measurements(draw, "none"), []
    for name, table in {"alone": frame, "beside": with_only_predicted(draw, frame)}.items():
        folder = tmp_path / name
        folder.mkdir()
        write_config(folder / "config.yaml", {"input": {"x": ["raw"], "mode": MODES}})
        table.to_csv(folder / "in.csv", index=False)
        stream_blr("replay", "in.csv", "--windows", "4h/6h", "--scores", "scores.json", "--state", "db", cwd=folder)
        stream_blr("export", "export.json", "--state", "db", cwd=folder)
        outputs.append([json.loads((folder / each).read_text()) for each in ("scores.json", "export.json")])
    assert outputs[0] == outputs[1]


def test_a_service_log_is_shown_by_inspect_and_kept_by_export_and_import(tmp_path):
    def run(*arguments):
        return stream_blr(*arguments, cwd=tmp_path)

    write_config(tmp_path / "config.yaml", {"input": {"x": ["raw"], "mode": {"field": "id", "serviced": 3}}})
    probe = fouling_probe(0)
    probe = probe.assign(
        id=np.where(probe["state"] == "cleaned", 3.0, 1.0), raw=probe["raw"].mask(probe["state"] == "cleaned")
    )
    probe[["time", "raw", "y", "id"]][:4000].to_csv(tmp_path / "first.csv", index=False)
    probe[["time", "raw", "y"]][4000:4010].to_csv(tmp_path / "second.csv", index=False)

    first = run("replay", "first.csv", "--state", "a.db")
    assert "0 rejected" in first.stderr and "8 service event(s) without a reading" in first.stderr
    shown = run("inspect", "--state", "a.db").stdout
    assert "days_since_service" in shown and "last service 2026-07-25" in shown
    run("export", "export.json", "--state", "a.db")
    run("import", "export.json", "--state", "b.db")
    own, imported = (
        pd.read_json(StringIO(run("replay", "second.csv", "--state", db).stdout), lines=True) for db in ("a.db", "b.db")
    )
    assert imported["mean"].tolist() == pytest.approx(own["mean"].tolist())
    assert own["mean"].tolist() == pytest.approx(probe["truth"][4000:4010].tolist(), abs=0.04)


def test_modes_and_bare_services_pass_through_the_routed_topic():
    events = [{"time": START, "state": "cleaned"}, {"time": START + 60, "x": 1, "state": "what-if"}]
    partition = Partition(input={"mode": MODE})
    (message,) = bundle(encode_events(partition._decode(events))[1], 10**6)
    routed, _ = decode_routed([(0, message)], "routed", skip_damaged=False)
    steps = partition.engine.process(routed).predictions.steps
    assert (steps.flags.tolist(), steps.days_since_service.tolist()) == ([EngineFlag.QUERY], [60 / 86400])
    assert len(Partition().engine.process(Events.of_readings(routed.readings[:1])).predictions) == 0


def test_a_query_about_the_future_holds_back_no_reading_in_the_router():
    merge, stamps = Merge(), np.zeros(2, np.int64)
    alike = {"offset": [0, 1], "layouts": [Layout("list", ())]}
    merge.add(0, Readings.of(2, time=[1e9, 1], flags=[EngineFlag.QUERY, 0], **alike), stamps)
    merge.add(1, Readings.of(2, time=[2, 3], partition=1, **alike), stamps)
    assert merge.ready([], {0: 2, 1: 2}, 10).time.tolist() == [1e9, 1, 2, 3]


def test_a_single_service_at_the_end_of_a_file_is_put_in_its_place():
    frame = measurements(random.Random(0), None).assign(state="run").query("sensor == 'a'")
    service = pd.DataFrame({"sensor": ["a"], "time": [START + 600 * 100 + 1], "state": ["cleaned"]}, index=[-1])
    settings = {"input": {"x": ["raw"], "mode": MODES}}
    appended = Calibrator(settings).process(pd.concat([frame, service]))
    in_place = Calibrator(settings).process(pd.concat([frame, service]).sort_values("time"))
    pd.testing.assert_frame_equal(appended, in_place)
