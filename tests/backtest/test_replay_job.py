from types import SimpleNamespace

from stream_blr.backtest.replay import Listeners, ReplayJob
from stream_blr.daemon.loop import Stop, run_loop
from stream_blr.formats.rows import Rows
from stream_blr.settings.schema import Settings
from stream_blr.transport.local.row_file import RowFile
from stream_blr.transport.local.store import open_store
from tests.support.product import as_bytes, by_sensor, fleet_events, json_lines, stream_blr, write_events


def test_a_stop_while_references_load_expires_no_period(tmp_path):
    settings, stop = Settings(reference={"stamp": "start", "period_seconds": 1}), Stop()
    file = write_events(tmp_path / "a.jsonl", [{"time": number, "x": number % 5} for number in range(11)])
    references = [{"time": number, "y": 1} for number in reversed(range(10))]

    def replay(stop, references):
        with RowFile(str(file), settings.input) as rows, open_store(tmp_path / "s.db", create=True) as store:
            job = ReplayJob(settings, rows, Listeners(repr, repr), store)
            if references:
                job.load_references(references, lambda: stop.requested)
            run_loop(job, 1, stop)
        return job.tally.periods["learned"]

    def read_one_and_stop(timeout):
        stop.requested = True
        return Rows([as_bytes(references[0])], [1])

    assert replay(Stop(), None) == replay(stop, SimpleNamespace(name="r", read=read_one_and_stop)) == 0
    with RowFile(str(write_events(tmp_path / "r.jsonl", references)), settings.reference) as whole:
        assert replay(Stop(), whole) == 10


def test_windows_keep_their_cycle_when_a_state_is_resumed(tmp_path):
    def replay(name, events, *state):
        return json_lines(
            stream_blr("replay", write_events(tmp_path / name, events), "--windows", "40/100", *state).stdout
        )

    events, state = fleet_events(400, sensors=2), ("--state", tmp_path / "s.db")
    whole = replay("whole.jsonl", events)
    assert by_sensor(replay("a.jsonl", events[:170], *state) + replay("b.jsonl", events[170:], *state)) == by_sensor(
        whole
    )
    assert "hidden" in next(each["flags"] for each in whole[170:] if each["y"] is not None)
