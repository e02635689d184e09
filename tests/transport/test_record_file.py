from contextlib import closing

import numpy as np
import pytest

from stream_blr.transport.local import record_file

RECORD = np.dtype([("number", int), ("pair", float, (2,))])


@pytest.mark.parametrize("in_memory", [10, 10**6])
def test_records_change_as_those_of_an_array_do(monkeypatch, in_memory):
    monkeypatch.setattr(record_file, "_BYTES_KEPT_IN_MEMORY", in_memory)
    random, array = np.random.default_rng(0), np.zeros(300, RECORD)
    array["number"] = range(300)
    with closing(record_file.RecordFile(RECORD, "a test")) as file:
        for part in np.array_split(array, 7):
            file.add(part)
        for places in (np.arange(300)[:100:-1], random.permutation(300)[:120], np.array([299])):
            with file.changing(places) as records:
                assert records.tobytes() == array[places].tobytes()
                records["pair"] = array["pair"][places] = random.normal(size=(len(places), 2))
        assert file.read(0, 300).tobytes() == array.tobytes()
