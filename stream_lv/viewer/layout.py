"""The panels' rectangles in the window."""

from dataclasses import dataclass
from itertools import accumulate, pairwise

from stream_lv.viewer.canvas import Rectangle

MESH, BULLS_EYE, STRAIN = 4, 5, 6
"""The indices of these panels, after the four image views."""
_GAP = 6
_ROW_FRACTIONS = ((1 / 3, 1 / 3, 1 / 3), (0.25, 0.21, 0.29, 0.25))
"""The widths of the panels in each row."""


@dataclass(frozen=True)
class Layout:
    """`panels` holds the seven views by panel index, or only the one that is enlarged."""

    header: Rectangle
    panels: dict[int, Rectangle]
    numbers: Rectangle
    curve: Rectangle
    hint: Rectangle
    keys: Rectangle

    @classmethod
    def from_box(cls, window: Rectangle, enlarged: int | None = None) -> Layout:
        body = window.inset(8, 46, 8, 92)
        grid = body.inset(0, 0, 320 + _GAP, 0)
        side = body.inset(grid.width + _GAP, 0, 0, 0)
        upper = round(0.55 * grid.height)
        rows = [(grid.y, upper), (grid.y + upper + _GAP, grid.height - upper - _GAP)]
        boxes = []
        for (y, height), fractions in zip(rows, _ROW_FRACTIONS, strict=True):
            edges = [round(edge * (grid.width + _GAP)) for edge in accumulate(fractions, initial=0.0)]
            boxes += [
                Rectangle(grid.x + left, y, right - left - _GAP, height) for left, right in pairwise(edges)
            ]
        curve = side.inset(0, 0, 0, min(500, 0.7 * side.height))
        return cls(
            header=Rectangle(body.x, 0, body.width, body.y),
            panels=dict(enumerate(boxes)) if enlarged is None else {enlarged: grid},
            numbers=side.inset(0, curve.height + _GAP, 0, 0),
            curve=curve,
            hint=Rectangle(body.x, body.bottom, body.width, 28),
            keys=Rectangle(body.x, body.bottom + 28, body.width, 60),
        )
