"""What a source states about a recording, apart from its frames."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from stream_lv.core.frame import Triple


@dataclass(frozen=True)
class PatientData:
    """The patient's body data. A field is None if the source omits it or gives an impossible value."""

    height_m: float | None = None
    weight_kg: float | None = None
    sex: Literal["M", "F"] | None = None
    age_years: float | None = None


@dataclass(frozen=True, eq=False)
class EcgTrace:
    """One ECG lead.

    Attributes
    ----------
    times_s
        (samples,) increasing, on the clock of `Frame.time_s`.
    values
        (samples,) in arbitrary units.
    """

    times_s: np.ndarray
    values: np.ndarray


@dataclass(frozen=True, eq=False)
class AcquisitionContext:
    """The metadata of a recording that measures and results depend on. The default states nothing.

    Attributes
    ----------
    r_wave_times_s
        Increasing, on the clock of `Frame.time_s`. Some may lie before the first frame or after the last.
    notes
        One sentence for each value that the reader inferred, converted or ignored.
    review_reasons
        Causes that make every result of this recording `review`.
    handedness_known
        False if the volume may be mirrored. Twist and the names of segments are then undefined.
    probe_position_mm
        The apex of the scan lines in LPS, if the source states it.
    """

    patient: PatientData = field(default_factory=PatientData)
    r_wave_times_s: tuple[float, ...] = ()
    ecg: EcgTrace | None = None
    notes: tuple[str, ...] = ()
    review_reasons: tuple[str, ...] = ()
    handedness_known: bool = True
    probe_position_mm: Triple | None = None
