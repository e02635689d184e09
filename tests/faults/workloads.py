"""What a soak sends, and what `replay` makes of the same events and commands."""

import json
import random
from bisect import bisect

from tests.support import devices, late, tags
from tests.support.devices import DAY, HOUR, PACE
from tests.support.product import as_bytes, fleet_events, json_lines, stream_blr, write_config, write_events

PARTITIONS = 6


class Keyed:
    other_partitions = 0  # that the group reads, beside the input's

    def __init__(self, deployment, count, sensors, seed):
        self.sent = 0
        self._deployment, self._events = deployment, self._prepare(deployment, count, sensors, seed)
        self._state = "--state", deployment.folder / f"{deployment.group}.db"
        self._predictions = []

    def _prepare(self, deployment, count, sensors, seed):
        return fleet_events(count, sensors, seed)

    def send(self, share):
        """The events up to this share of all."""
        end = round(share * len(self._events))
        self._produce(self._events[self.sent : end])
        self.sent = end

    def _produce(self, events):
        self._deployment.produce(events)

    def _replay(self, *arguments):
        file = write_events(self._deployment.folder / "events.jsonl", self._events[len(self._predictions) : self.sent])
        self._predictions += json_lines(self._deployment.command("replay", file, *self._state, *arguments).stdout)

    def reset_and_import(self, draw):
        """Resets one sensor, and gives another the calibration of a third, in Kafka and in the oracle."""
        self._replay()
        forgotten, replaced, donor = draw.sample(self._resettable(self._deployment.calibrations(*self._state)), 3)
        export = json.loads(self._deployment.command("export", *self._state).stdout)
        file = self._deployment.folder / "import.json"
        file.write_text(json.dumps(export | {"calibrations": [donor | {"sensor": replaced["sensor"]}]}))
        for where in ((), self._state):
            self._deployment.command("reset", forgotten["sensor"], *where)
            self._deployment.command("import", file, "--replace", *where)

    def _resettable(self, calibrations):
        return calibrations

    def wait_for_the_rest(self):
        """Waits for whatever the replicas hold back, once they have read all that is sent."""

    def expected(self):
        self._replay()
        return self._predictions, self._deployment.calibrations(*self._state)

    def means(self):
        """The oracle's period means, and Kafka's. Ask after `expected`."""
        return [], []

    def audit(self):
        """Kafka's audit records, or None if there is no audit."""
        return


class Routed(Keyed):
    other_partitions = PARTITIONS

    def _prepare(self, deployment, count, sensors, seed):
        deployment.configure(input={"repartition": True})
        return fleet_events(count, sensors, seed)


class Unkeyed(Keyed):
    other_partitions = PARTITIONS

    def _produce(self, events):
        late.round_robin(self._deployment, events, PARTITIONS)


class LateReference(Unkeyed):
    """Each hour's reference is sent before the readings that end the hour, so the predictions are `replay`'s too."""

    other_partitions = PARTITIONS + 1

    def _prepare(self, deployment, count, sensors, seed):
        self._topic, self._references = late.with_reference(deployment, {"park": range(sensors)}), []
        return late.readings(sensors, count // sensors // 6, 6)

    def _produce(self, events):
        hours = (events[-1]["time"] - late.START) // late.HOUR
        due = late.references(hours - len(self._references), first_hour=len(self._references))
        self._deployment.produce(due[::-1] + due[:1], self._topic)  # newest first, and one of them twice
        self._references += due
        super()._produce(events)

    def _replay(self):
        super()._replay("--reference", write_events(self._deployment.folder / "references.jsonl", self._references))


class Audited(Keyed):
    """Each prediction names a hash of all that its sensor has been through, so the ids too must be `replay`'s."""

    def _prepare(self, deployment, count, sensors, seed):
        output = {"audit": True, "thresholds": [20], "tolerance": 5, "bounds": [0, None]}
        deployment.configure(input={"raw": "raw"}, output=output)
        return fleet_events(count // 3, sensors, seed)

    def audit(self):
        self._deployment.wait_until_settled(f"{self._deployment.group}-audit")
        return self._deployment.audit_records()


class Devices(Keyed):
    """Sensors that repeat themselves, upload in batches, sit behind outages, reboot to 1970 and report on change."""

    def _prepare(self, deployment, count, sensors, seed):
        deployment.configure(input={"hold": "2h"}, output={"periods": list(devices.PERIODS)})
        self._means = []
        draw, until = random.Random(seed), count // sensors * PACE
        sent = [each for number in range(sensors) for each in _device(number, until, draw)]
        events = devices.as_they_arrive(sent)
        # Late readings are published when their sensor goes on, so each ends with a reading that is in order.
        end = max(event["time"] for event in events) + HOUR
        return events + [{"sensor": f"s{number}", "time": end, "x": 1.0} for number in range(sensors)]

    def _replay(self):
        """A pipe has Kafka's order. A file would be sorted, and searched for repeats and wrong clocks."""
        rows = b"".join(as_bytes(event) + b"\n" for event in self._events[len(self._predictions) : self.sent])
        periods = self._deployment.folder / f"{self._deployment.group}-periods-{self.sent}.jsonl"
        done = self._deployment.command("replay", "-", *self._state, "--periods", periods, stdin=rows)
        self._predictions += json_lines(done.stdout)
        self._means += json_lines(periods.read_text())

    def means(self):
        self._deployment.wait_until_settled(f"{self._deployment.group}-periods")
        published = self._deployment.records(f"{self._deployment.group}-periods")
        return self._means, [json.loads(record.value) for record in published]


def _device(number, until, draw):
    """One sensor's deliveries. Its number decides its habits."""
    sensor = f"s{number}"
    if number % 7 == 0:
        readings = devices.on_change(sensor, until, draw)
    else:
        readings = devices.regular(sensor, until, first=draw.randrange(PACE))
    if number % 4:
        readings = devices.with_own_y(readings, number)

    sent = devices.live(readings)
    if number % 5 == 1:
        sent = devices.uploaded_every(draw.choice([6 * HOUR, DAY]), readings, draw.randrange(DAY))
    for day in range(0, until, DAY):
        first = day + draw.randrange(12 * HOUR)
        last = first + draw.randrange(HOUR, 6 * HOUR)
        if number % 5 == 2:
            sent = devices.held_up(sent, first, last, last + draw.randrange(12 * HOUR))
        if number % 5 == 3:
            sent = devices.with_clock(sent, first, last, int)
    return devices.with_repeats(sent, draw, share=0.1 if number % 3 == 0 else 0)


class Tags(Keyed):
    """One tag a message, keyed by its name. The oracle is `replay` of the wide table that the tags make."""

    other_partitions = PARTITIONS

    def _prepare(self, deployment, count, sensors, seed):
        deployment.configure(input=tags.WIDE)
        self._wide_config = write_config(deployment.folder / "wide.yaml", deployment.settings)
        deployment.configure(input=tags.LONG)
        self._rows = tags.wide_rows(count // 3, sensors, seed)
        events = tags.as_tags(self._rows)
        self._firsts = [place for place, event in enumerate(events) if event["tag"] == "raw"]
        return events

    def send(self, share):
        """It stops after the first tag of a reading whose `rh` is too old to be held.

        So each fault finds a reading half assembled, which no pause can set free.
        """
        row = round(share * len(self._rows))
        row = next((later for later in range(row, len(self._rows)) if self._is_stale(later)), None)
        end = len(self._events) if row is None else max(self.sent, self._firsts[row] + 1)
        tags.produce(self._deployment, self._events[self.sent : end], keeps_order=True)
        self.sent = end

    def _is_stale(self, row):
        """Rows are a second apart."""
        sensor = self._rows[row]["sensor"]
        return all(each["sensor"] != sensor for each in self._rows[max(0, row - tags.HOLD) : row])

    @property
    def _whole_rows(self):
        return len(self._rows) if self.sent == len(self._events) else bisect(self._firsts, self.sent - 1) - 1

    def wait_for_the_rest(self):
        self._deployment.wait_for_predictions(self._whole_rows)  # The last ones may be waiting for a y.

    def _replay(self):
        file = write_events(
            self._deployment.folder / "wide.jsonl", self._rows[len(self._predictions) : self._whole_rows]
        )
        self._predictions += json_lines(stream_blr("replay", file, *self._state, "--config", self._wide_config).stdout)

    def reset_and_import(self, draw):
        self.wait_for_the_rest()
        super().reset_and_import(draw)

    def _resettable(self, calibrations):
        """A reset drops a sensor's tags, so none may be half assembled, and its next reading must hold none."""
        later = self._rows[self._whole_rows :]
        next_rows = {row["sensor"]: self._whole_rows + place for place, row in reversed(list(enumerate(later)))}
        free = {sensor for sensor, row in next_rows.items() if row > self._whole_rows and self._is_stale(row)}
        return [each for each in calibrations if each["sensor"] in free]


WORKLOADS = {
    "keyed": Keyed,
    "routed": Routed,
    "unkeyed": Unkeyed,
    "late-reference": LateReference,
    "devices": Devices,
    "tags": Tags,
    "audited": Audited,
}
