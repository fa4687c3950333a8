"""Contours that users draw: the one format that edits, contour files and the browser share."""

from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from stream_lv.errors import InputError

MAX_CONTOURS, MAX_POINTS = 32, 5000
MAX_FILE_BYTES = 20_000_000

_Coordinate = Annotated[float, Field(gt=-1e5, lt=1e5)]
Point = tuple[_Coordinate, _Coordinate, _Coordinate]
"""(x, y, z) in LPS mm."""
Contour = Annotated[tuple[Point, ...], Field(min_length=3, max_length=MAX_POINTS)]
"""A polygon or polyline in one plane."""


class _ContourFile(BaseModel, extra="forbid", defer_build=True):
    format: Literal[1]
    outlines: tuple[Contour, ...]


class _SlicerControlPoint(BaseModel, defer_build=True):
    position: Point


class _SlicerCurve(BaseModel, defer_build=True):
    system: Literal["LPS", "RAS"] = Field("LPS", alias="coordinateSystem")
    points: list[_SlicerControlPoint] = Field(alias="controlPoints")


class _SlicerMarkups(BaseModel, defer_build=True):
    markups: list[_SlicerCurve]


def read_contours(path: Path) -> list[np.ndarray]:
    """The contours of a JSON file, each (n, 3) in LPS mm. The suffix `.mrk.json` marks Slicer's markups."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path} exceeds {MAX_FILE_BYTES // 10**6} MB, the limit for outlines")
        text = path.read_text("utf-8-sig")
        if not path.name.lower().endswith(".mrk.json"):
            return [np.array(contour) for contour in _ContourFile.model_validate_json(text).outlines]
        curves = _SlicerMarkups.model_validate_json(text).markups
    except (OSError, UnicodeError) as error:
        raise InputError(f"cannot read the outlines in {path} as UTF-8 text: {error}") from error
    except ValidationError as error:
        first = error.errors()[0]
        location = ".".join(map(str, first["loc"])) or "the file"
        raise InputError(
            f"{path}: {location}: {first['msg']}; "
            'expected {"format": 1, "outlines": [[[x, y, z], ...], ...]} or a Slicer .mrk.json'
        ) from error
    signs = {"LPS": (1, 1, 1), "RAS": (-1, -1, 1)}
    return [
        np.reshape([point.position for point in curve.points], (-1, 3)) * signs[curve.system]
        for curve in curves
    ]
