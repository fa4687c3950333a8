"""The JSON bodies that the API accepts."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field, StringConstraints

from stream_lv.core.contours import Point
from stream_lv.core.settings import Settings
from stream_lv.corrections.edits import Pin, TaggedEdit, Trace
from stream_lv.results.reslicing import Plane

_Reader = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1, max_length=100, pattern=r"^\P{Cc}*$")
]


class View(Settings):
    """A square of side `size_mm` around `center`, in LPS mm. `right` and `down` are unit vectors."""

    name: str = Field("", max_length=40)
    center: Point
    right: Point
    down: Point
    size_mm: float = Field(gt=1, lt=5000)

    @classmethod
    def from_plane(cls, name: str, plane: Plane) -> View:
        center, right, down = (vector.tolist() for vector in (plane.centre, plane.right, plane.down))
        return cls(name=name, center=center, right=right, down=down, size_mm=plane.pixel_mm * plane.pixels)

    def to_plane(self, pixels: int) -> Plane:
        center, right, down = np.array([self.center, self.right, self.down])
        return Plane(center, right, down, self.size_mm / pixels, pixels)


_Views = Annotated[tuple[View, ...], Field(min_length=1, max_length=4)]


class ImageRequest(Settings):
    frame: int = Field(ge=0)
    views: _Views
    pixels: int = Field(320, ge=32, le=640)


class GeometryRequest(Settings):
    """`scale` is the `field` of the regional measure that colors the mesh."""

    frame: int = Field(ge=0)
    views: _Views
    scale: str = ""


class PreviewRequest(Settings):
    edit: Annotated[Pin | Trace, Field(discriminator="kind")]
    views: _Views


class ChangeRequest(Settings):
    """`revision` is that of the case as the reader last saw it. `edit` accompanies the action "edit"."""

    revision: str
    reader: _Reader
    action: Literal["edit", "undo", "redo", "replay", "discard", "accept", "reject"]
    edit: TaggedEdit | None = None
    comment: str = Field("", max_length=4000)
