from types import SimpleNamespace

import pytest

from stream_blr.daemon.commands import Imports, import_order
from stream_blr.daemon.loop import Stop
from stream_blr.daemon.replay_job import Listeners, ReplayJob
from stream_blr.engine.blueprint import Meaning
from stream_blr.engine.portable import prepare_import, stored_calibrations
from stream_blr.errors import Failure
from stream_blr.formats.rows import Messages
from stream_blr.settings.schema import Settings
from stream_blr.transport.kafka.control import Command
from stream_blr.transport.local.row_file import RowFile
from stream_blr.transport.local.store import open_store
from tests.support.in_process import Partition
from tests.support.product import as_bytes, write_events


@pytest.fixture(scope="module")
def calibration():
    partition = Partition(input={"x": "raw"})
    partition.feed(*({"raw": number % 5, "y": number % 7} for number in range(20)))
    return next(stored_calibrations(partition.checkpoint(), None, with_state=True))


def test_an_import_needs_the_same_feature_names_but_not_the_same_fields(calibration):
    with pytest.raises(Failure, match="'raw'"):
        prepare_import(calibration, Settings())
    partition = Partition(input={"x": {"raw": "fields.value"}})
    partition.engine.imports = {"default": prepare_import(calibration, partition.settings).record}
    assert partition.feed({"fields": {"value": 1}})[0]["n"] == 20


def test_an_old_import_is_not_adopted_once_y_means_something_else(calibration):
    before, after, imports = Settings(input={"x": "raw"}), Settings(input={"x": "raw", "y": "no2"}), Imports()
    commands = [Command(0, "default", import_order("default", prepare_import(calibration, before), False))]
    imports.take(commands, Meaning.of(before))
    assert list(imports) == ["default"]
    imports.take(commands, Meaning.of(after))
    assert not imports


def test_a_stop_while_references_load_expires_no_period(tmp_path):
    settings, stop = Settings(reference={"stamp": "start", "period_seconds": 1}), Stop()
    file = write_events(tmp_path / "a.jsonl", [{"time": number, "x": number % 5} for number in range(11)])
    references = [{"time": number, "y": 1} for number in reversed(range(10))]

    def replay(stop, references):
        with RowFile(str(file), settings.input) as rows, open_store(tmp_path / "s.db", create=True) as store:
            job = ReplayJob(settings, rows, Listeners(repr, repr), store)
            job.run(stop, references)
        return job.tally.periods["learned"]

    def read_one_and_stop(timeout):
        stop.requested = True
        return Messages([as_bytes(references[0])], [as_bytes(references[0])])

    assert replay(Stop(), None) == replay(stop, SimpleNamespace(name="r", read=read_one_and_stop)) == 0
    with RowFile(str(write_events(tmp_path / "r.jsonl", references)), settings.reference) as whole:
        assert replay(Stop(), whole) == 10
