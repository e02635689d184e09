"""The daemon: one Kafka session after another, until a signal or a failure that needs a person.

A problem that may pass, such as a broker that is down, raises Unavailable. That ends only the session, and the next one
restores from the last checkpoint after a pause. Any other Failure ends the process.
"""

import gc
import logging
import time
from contextlib import ExitStack
from functools import partial

from stream_blr.daemon.checkpoint_size import CheckpointSize
from stream_blr.daemon.kafka_job import KafkaJob
from stream_blr.daemon.loop import Stop, run_loop
from stream_blr.daemon.memory import tune_for_batches
from stream_blr.daemon.wire import Wire
from stream_blr.engine.models import check_model_settings, load_kernels_for
from stream_blr.errors import Failure, Unavailable
from stream_blr.events.reading_decoder import ReadingDecoder
from stream_blr.observe.advice import Advice
from stream_blr.observe.input_warnings import StopOrWarn
from stream_blr.observe.server import serve
from stream_blr.observe.status import Status
from stream_blr.settings.schema import Settings
from stream_blr.transport.kafka.client import attempt, uses_whole_batches
from stream_blr.transport.kafka.session import Session
from stream_blr.transport.kafka.topology import Rearranged, check_reference_topic_is_named

log = logging.getLogger(__name__)

# The pause between two sessions doubles, in seconds, for as long as none of them reaches a checkpoint.
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.1, 2.0
_REPEAT_WARNING_SECONDS = 30


def run_daemon(settings: Settings, stop: Stop) -> None:
    """Run until a stop is requested. With JSON logs, a failure is logged and exits here, and otherwise is raised."""
    try:
        _supervise(settings, stop)
    except Failure as failure:
        if settings.log.format != "json":
            raise
        # The line that matters most must not be the one that a log collector cannot parse.
        log.error("%s", failure)
        raise SystemExit(failure.exit_status) from None


def _supervise(settings: Settings, stop: Stop) -> None:
    check_reference_topic_is_named(settings)
    check_model_settings(settings)
    supervisor = _Supervisor(settings, stop)
    with serve(supervisor.status, settings) as port:
        log.info("metrics and health are on %s port %d", settings.metrics.host, port)
        if settings.recovery.accept:
            log.warning("recovery.accept is set: remove it once recovered, or the next such loss passes too")
        # Compiling takes long, so it is done before the group can miss us.
        load_kernels_for(settings)
        uses_whole_batches(settings.kafka)  # This compiles their kernels, and warns if the client does not fit.
        tune_for_batches()
        supervisor.run_sessions()
    log.info("stopped")


class _Supervisor:
    """Holds what outlasts a session."""

    def __init__(self, settings: Settings, stop: Stop) -> None:
        self._settings, self._stop = settings, stop
        self.status = Status()
        self._advice = Advice(settings)
        self._checkpoint_size = CheckpointSize(settings.kafka.transaction_timeout_seconds)
        self._wire = Wire(settings, StopOrWarn(self.status.committed.ambiguities))
        self._last_warning, self._warned_at = "", 0.0

    def run_sessions(self) -> None:
        """Start a new session whenever one ends, until a stop is requested."""
        status, pause = self.status, _SHORTEST_PAUSE
        while not self._stop.requested:
            checkpoint_before = status.last_checkpoint
            cause = self._run_session()
            status.engines, status.restoring = {}, 0
            if cause is None:
                continue
            self._report_interruption(cause)
            gc.collect()  # Clients are full of cycles, and an idle process would not collect them for hours.
            has_progressed = status.last_checkpoint > checkpoint_before
            pause = _SHORTEST_PAUSE if has_progressed else min(2 * pause, _LONGEST_PAUSE)
            self._stop.wait(pause)
        status.not_ready = "stopping"

    def _run_session(self) -> str | None:
        """Run one session to its end. Return why it broke off, or None if nothing was wrong."""
        settings, kafka = self._settings, self._settings.kafka
        try:
            # Once the client's I/O thread has failed, any call may raise its error, even a pause or a seek.
            with attempt("use Kafka"), ExitStack() as resources:
                self._wire.register()
                session = Session(
                    settings, resources, partial(self._wire.input.is_keyed_by_sensor, ReadingDecoder(settings))
                )
                log.info("group %s reads %s and writes %s", kafka.group_id, kafka.input_topic, kafka.output_topic)
                job = KafkaJob(
                    settings, session, self.status, self._advice, self._checkpoint_size, self._wire, resources
                )
                run_loop(job, settings.checkpoint.interval_seconds, self._stop)
        except Rearranged as change:
            log.info("%s", change)
        except Unavailable as problem:
            return str(problem)
        return None

    def _report_interruption(self, cause: str) -> None:
        """Show why a session broke off. The log repeats the same cause only now and then."""
        self.status.not_ready = f"waiting: {cause}"
        self.status.interruptions += 1
        self.status.beat()
        if cause != self._last_warning or time.monotonic() > self._warned_at + _REPEAT_WARNING_SECONDS:
            log.warning("%s; %s", cause, "the next start resumes" if self._stop.requested else "waiting to try again")
            self._last_warning, self._warned_at = cause, time.monotonic()
