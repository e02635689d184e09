"""Calibrations as people and other deployments read them, for `inspect`, `export` and `import`.

- `shape.py` has the types, which are the layout of an export's JSON.
- `describing.py` turns stored records into those types, and `ages.py` adds their ages.
- `importing.py` checks an exported calibration, and turns it back into what the engine stores.
- `priors.py` describes the fleet priors that follow from the calibrations.
"""

from stream_blr.engine.exports.ages import add_ages_and_units
from stream_blr.engine.exports.describing import Describer, has_state_behind, stored_calibrations
from stream_blr.engine.exports.importing import prepare_import
from stream_blr.engine.exports.priors import FamilyPrior, describe_priors
from stream_blr.engine.exports.shape import Calibration, Coefficient, Export, ExportedHistory

__all__ = [
    "Calibration",
    "Coefficient",
    "Describer",
    "Export",
    "ExportedHistory",
    "FamilyPrior",
    "add_ages_and_units",
    "describe_priors",
    "has_state_behind",
    "prepare_import",
    "stored_calibrations",
]
