"""`inspect`: finds the stored calibrations, and the fleet priors that follow from them. It changes nothing."""

from dataclasses import dataclass
from typing import NamedTuple

from stream_blr.admin.deployment import Deployment
from stream_blr.admin.listing import Listing, list_calibrations
from stream_blr.engine.exports import FamilyPrior, add_ages_and_units, describe_priors, stored_calibrations
from stream_blr.errors import Failure, UsageError


class Inspection(NamedTuple):
    listing: Listing
    priors: list[FamilyPrior] | None  # None if they were not looked for


@dataclass(frozen=True)
class InspectCalibrations:
    sensor: str | None = None  # None means all
    channel: str | None = None  # likewise
    with_priors: bool = False  # whether to add the fleet priors to a listing of all sensors, if the model has any
    only_priors: bool = False

    def run(self, deployment: Deployment) -> Inspection:
        """Return what is stored. The caller shows it, and then calls `fail_if_damaged` on the listing."""
        settings = deployment.settings
        has_priors = any(own.model.fleet_prior for own in settings.by_channel().values())
        if self.only_priors and (self.sensor or not has_priors):
            raise UsageError("--fleet takes no sensor, and needs model.fleet_prior in the settings")

        with deployment.open() as store:
            # An age goes by the time of the whole fleet, even if only one sensor is shown.
            partitions = [] if self.only_priors else list(store.records(self.sensor))
            found = (each for records in partitions for each in stored_calibrations(records, self.sensor, False))
            listing = list_calibrations(found, self.channel, deployment.say)
            # Deriving the priors restores every partition, which would stop at a damaged record.
            adds_priors = self.with_priors and has_priors and not self.sensor and not listing.damaged
            priors = describe_priors(store.engines(), self.channel) if self.only_priors or adds_priors else None

        if self.sensor is not None and not listing.calibrations and not listing.damaged:
            raise Failure(f"the sensor {self.sensor!r} has no stored calibration")
        listing.check_channel_exists(self.channel, settings)
        add_ages_and_units(listing.calibrations, partitions, settings)
        return Inspection(listing, priors)
