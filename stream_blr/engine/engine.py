"""The engine's one door: a partition's state, with a pipeline of stages for each channel.

Without channels there is one pipeline, under the name None. Channels share nothing, so each has the numbers that it
would have alone.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np
from msgspec import Struct, structs

from stream_blr.engine.commands import Command, Import, Reset, Retract
from stream_blr.engine.pipeline import Pipeline, Storage
from stream_blr.engine.priors import Board, Summary
from stream_blr.engine.results import Results
from stream_blr.engine.snapshot import Snapshot
from stream_blr.engine.stages.earlier_runs import EarlierRuns
from stream_blr.engine.stages.fleet_prior import FleetPriorLooks
from stream_blr.engine.stages.imports import Imports
from stream_blr.engine.stages.network.stage import Network
from stream_blr.engine.stages.period_means.stage import PeriodMeans
from stream_blr.engine.stages.retractions import Retractions
from stream_blr.engine.stages.service.noting import Servicing
from stream_blr.engine.stages.withholding import Hider
from stream_blr.engine.state.channel_names import check_channel_names
from stream_blr.engine.state.keys import channel_prefix, split_channels
from stream_blr.engine.state.record_types import Imported
from stream_blr.engine.state.stations import Stations
from stream_blr.errors import Unusable
from stream_blr.events.readings import Events, Readings
from stream_blr.events.rejections import Rejection
from stream_blr.events.rows import Distinct, Rows, distinct
from stream_blr.events.tags import EndOfInput, Waited
from stream_blr.outputs.table import PERIOD_MEANS, Output, PeriodMean
from stream_blr.records import Changes
from stream_blr.settings.schema import Settings

# Each channel's results, before they are published.
Learned = dict[str | None, Results]

_UNKNOWN_CHANNEL = Unusable(
    "unknown_channel", "the router passed the reading on for a channel that the settings no longer have"
)


class Engine:
    def __init__(
        self,
        settings: Settings,
        records: dict[bytes, bytes] | None = None,
        *,
        hider: Hider | None = None,
        resets: Collection[Reset] = (),
        importing: Collection[str | None] = (),
        imports: Mapping[str | None, Mapping[str, Imported]] | None = None,
        boards: Mapping[str | None, Board] | None = None,
        storage: Storage = None,
    ) -> None:
        """Restore an engine from stored records, which are taken out of `records`, or start a blank one.

        Records of channels that the settings lack are left alone, and stay stored.

        - `resets` are about to be applied. Their sensors' records are not read, so they may be damaged.
        - `importing` names the channels for which an `Import` is about to be applied.
        - `imports` has the calibrations on offer, by channel and sensor. The caller may go on changing it.
        - `boards` are where each channel's fleet priors and stations are posted, if several engines share them.
        - `storage` decides what is stored: a topic gets `state/recent_pairs.py`, and a file `stages/earlier_runs.py`.
        """
        stored, imports = split_channels({} if records is None else records), imports or {}
        self._must_store_names = check_channel_names(settings, stored, [*importing, *filter(imports.get, imports)])
        self._pipelines: dict[str | None, Pipeline] = {}
        for name, own in settings.by_channel().items():
            board = (boards or {}).get(name) or Board(own.input.raw)
            pipeline = Pipeline(own, name, imports.get(name, {}), board, hider, storage)
            self._pipelines[name] = pipeline
            pipeline.checkpoints.restore(stored.get(name, {}), {each.sensor for each in resets if each.channel == name})
        self.snapshots = {name: Snapshot(pipeline) for name, pipeline in self._pipelines.items()}

    def process(self, events: Events) -> Results:
        """Predict each reading, learn what there is to learn, and return all that is to be published."""
        return self.publish(self.learn(events))

    def learn(self, events: Events) -> Learned:
        """Do the first half of `process`. Hindsight calls the halves apart, and improves the predictions between."""
        learned, is_unknown = {}, np.ones(len(events.readings), np.bool_)
        of_readings, of_references = _channels_of(events.readings), _channels_of(events.references)
        for name, pipeline in self._pipelines.items():
            is_own = of_readings.rows_with(name)
            references = events.references[of_references.rows_with(name)]
            learned[name] = pipeline.learn(Events(events.readings[is_own], references))
            is_unknown &= ~is_own
        if is_unknown.any():
            name, last = learned.popitem()
            learned[name] = replace(last, rejections=last.rejections + _reject_unknown(events.readings[is_unknown]))
        return learned

    def publish(self, learned: Learned) -> Results:
        """Do the second half of `process`: add the period means, clip, and join the channels."""
        return Results.of_all_channels({name: self._pipelines[name].publish(own) for name, own in learned.items()})

    def unfinished_rows(self, output: Output) -> Sequence[Struct]:
        """Return what an output still holds back, when a file or a frame ends. It then counts as published."""
        if output is not PERIOD_MEANS:
            return []
        means: list[PeriodMean] = []
        for pipeline in self._pipelines.values():
            for stage in pipeline.stages_of(PeriodMeans):
                means += pipeline.labelled(stage.publish_open())
        return means

    def release_tags(self, cause: Waited | EndOfInput) -> Learned:
        """With `input.long`, take the readings that are not to wait for more tags any longer. `publish` comes next."""
        return {name: pipeline.release_tags(cause) for name, pipeline in self._pipelines.items()}

    @property
    def waiting_readings(self) -> int:
        """How many readings wait for more tags."""
        return sum(pipeline.assembly.waiting for pipeline in self._pipelines.values() if pipeline.assembly)

    def give_up_references(self) -> Learned:
        """Reject the references that still wait, as at the end of a run that keeps no state. `publish` comes next."""
        return {name: pipeline.give_up_references() for name, pipeline in self._pipelines.items()}

    def apply(self, command: Command) -> int:
        """Carry out a command, and return how many pairs a retraction has unlearned.

        A retraction that the history does not reach raises Failure, and changes nothing. An import always takes
        the place of a calibration, so the caller must check `replace` first.
        """
        pipeline = self._pipelines[command.channel]
        match command:
            case Reset(_, sensor):
                pipeline.forget(sensor)
            case Import(_, sensor, imported):
                pipeline.stages_of(Imports)[0].adopt(sensor, imported)
                for earlier_runs in pipeline.stages_of(EarlierRuns):
                    earlier_runs.forget(sensor)
                for servicing in pipeline.stages_of(Servicing):
                    servicing.adopt(sensor, imported)
                if pipeline.audit:
                    pipeline.audit.note_command(sensor, "import")
            case Retract(_, sensor, span):
                count = pipeline.stages_of(Retractions)[0].retract(sensor, span)
                for network in pipeline.stages_of(Network):
                    network.retract(sensor, span)
                if pipeline.audit and count:
                    pipeline.audit.note_command(sensor, "revision", span)
                return count
        return 0

    @property
    def has_unpublished_commands(self) -> bool:
        """Whether the audit records of commands wait. They go out with the next batch, even one of no events."""
        return any(pipeline.audit.has_unpublished for pipeline in self._pipelines.values() if pipeline.audit)

    def post_summaries(self, partition: int = 0) -> dict[str | None, Summary]:
        """Look at the calibrations for the fleet prior now, and post under this number from here on.

        Return each channel's latest summary, which is the same object for as long as there is no news.
        """
        summaries = {}
        for name, pipeline in self._pipelines.items():
            for looks in pipeline.stages_of(FleetPriorLooks):
                looks.partition = partition
                looks.look()
                summaries[name] = looks.summary
        return summaries

    def post_stations(self, partition: int = 0) -> dict[str | None, Stations]:
        """Show each channel's stations on its board under this number from here on, and return them for reading."""
        stations = {}
        for name, pipeline in self._pipelines.items():
            for network in pipeline.stages_of(Network):
                network.post(partition)
                stations[name] = network.stations
        return stations

    def catch_up(self) -> None:
        """Let every calibration take in the revisions that it has been sent, as it otherwise does when next needed."""
        for pipeline in self._pipelines.values():
            pipeline.histories.catch_up()

    @property
    def sensor_count(self) -> int:
        """How many sensors have a calibration in any channel."""
        first, *others = self.snapshots.values()
        if not others:
            return first.sensor_count
        return len(set(first.calibrated_sensors()).union(*(other.calibrated_sensors() for other in others)))

    @property
    def state_bytes(self) -> int:
        return sum(table.state_bytes for pipeline in self._pipelines.values() for table in pipeline.tables)

    @property
    def obsolete_records(self) -> int:
        """How many stored records the restore had no use for. The next checkpoints delete them."""
        return sum(pipeline.checkpoints.obsolete for pipeline in self._pipelines.values())

    def spare_obsolete_records(self, replaced: Collection[Command]) -> None:
        """Leave the obsolete records stored, apart from those of the sensors that these commands give a fresh start."""
        for name, pipeline in self._pipelines.items():
            pipeline.checkpoints.spare_obsolete_records({each.sensor for each in replaced if each.channel == name})

    @property
    def changed_bytes(self) -> int:
        """About how much `take_changes` would return."""
        return sum(pipeline.checkpoints.changed_bytes for pipeline in self._pipelines.values()) + self._must_store_names

    def take_changes(self, may_lag: bool = False) -> Changes:
        """Return the stored records that differ from the last call, with None for one that is to be deleted.

        With `may_lag` the caller promises to call again, so calibrations may stay behind a flood of revisions.
        """
        # A channel that has learned nothing here is stored too, or it would later look like a new one.
        with_meaning = self._must_store_names or (len(self._pipelines) > 1 and self.changed_bytes > 0)
        self._must_store_names = False
        changes: Changes = {}
        for name, pipeline in self._pipelines.items():
            pipeline.histories.catch_up_for_checkpoint(may_lag)
            own, prefix = pipeline.checkpoints.take_changes(with_meaning), channel_prefix(name)
            changes |= {prefix + key: record for key, record in own.items()} if prefix else own
        return changes

    def drop_changes(self) -> None:
        """Forget which records have changed. A run that stores nothing calls this, or the notes would pile up."""
        for pipeline in self._pipelines.values():
            for table in pipeline.tables:
                table.drop_changes()


def _channels_of(rows: Rows) -> Distinct[str | None]:
    channels = rows.channel.tolist()
    return distinct(channels) if any(channels) else Distinct([None], np.zeros(len(rows), np.int64))


def _reject_unknown(readings: Readings) -> list[Rejection]:
    rejections = []
    for source, sensor, original, channel in zip(
        readings.sources(), readings.sensor, readings.originals(), readings.channel, strict=True
    ):
        rejection = Rejection.of(_UNKNOWN_CHANNEL, source, sensor, original)
        rejections.append(structs.replace(rejection, channel=channel) if channel else rejection)
    return rejections
