"""The members of `contract.Flag` as plain integers, which is how compiled code needs them."""

from stream_blr.model.contract import Flag

WARMING_UP = int(Flag.WARMING_UP)
EXTRAPOLATING = int(Flag.EXTRAPOLATING)
OUTLIER = int(Flag.OUTLIER)
SHIFTED = int(Flag.SHIFTED)
SUSPECT_TIME = int(Flag.SUSPECT_TIME)
REFUSED = int(Flag.REFUSED)
UNVERIFIED = int(Flag.UNVERIFIED)
DISPUTED = int(Flag.DISPUTED)
STUCK = int(Flag.STUCK)
FLEET_PRIOR = int(Flag.FLEET_PRIOR)
IMPLAUSIBLE = int(Flag.IMPLAUSIBLE)
