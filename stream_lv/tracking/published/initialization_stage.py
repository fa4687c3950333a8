"""A first stage that starts from a circular template or from outlines, instead of the detector."""

from pathlib import Path

from pydantic import Field

from stream_lv.core.contours import read_contours
from stream_lv.core.frame import compute_elapsed_s
from stream_lv.core.messages import Arrival
from stream_lv.core.surface import Ventricle
from stream_lv.errors import InputError
from stream_lv.tracking.locate_stage import CropSettings, GuideStage
from stream_lv.tracking.published.space_carving import carve_ventricle
from stream_lv.tracking.published.template_matching import initialize_from_template

_RETRY_INTERVAL_S = 0.5


class PaperStartSettings(CropSettings):
    outlines: str | tuple[str, ...] = ()
    """Files with outlines of the cavity in the first frame. Without any, the circular template starts."""

    depth_axis: int | None = Field(None, ge=0, le=2)
    """The array axis (0 is z) across which the template takes slices. By default each is tried."""


class PaperStartStage(GuideStage):
    """Starts in the first frame and whenever the track is lost, and crops to the ventricle."""

    def __init__(self, settings: PaperStartSettings) -> None:
        self._depth_axis = settings.depth_axis
        super().__init__(settings)
        self._last_attempt: tuple[int, float | None] | None = None
        names = [settings.outlines] if isinstance(settings.outlines, str) else settings.outlines
        outlines = [outline for name in names for outline in read_contours(Path(name))]
        self._carved = carve_ventricle(outlines) if names else None

    def find_start(self, arrival: Arrival, guide: Ventricle | None) -> Ventricle | None:
        frame, stamp = arrival.frame, (arrival.index, arrival.frame.time_s)
        is_due = (
            self._last_attempt is None
            or arrival.refining
            or compute_elapsed_s(self._last_attempt, stamp) >= _RETRY_INTERVAL_S
        )
        if guide is not None or not is_due:
            return None
        self._last_attempt = stamp
        if self._carved is None:
            return initialize_from_template(frame, self._depth_axis)
        center = frame.geometry.to_index((self._carved.endo.base + self._carved.endo.apex) / 2)
        if (center < 0).any() or (center > frame.voxels.shape).any():
            raise InputError("the outlines lie outside the image; give their points in its LPS millimeters")
        return self._carved
