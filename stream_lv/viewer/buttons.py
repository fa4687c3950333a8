"""The rows of keys at the bottom of the window. Each is also a button."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from matplotlib.colors import to_rgba

from stream_lv.viewer import theme
from stream_lv.viewer.canvas import Canvas, Rectangle

_KEY_LABELS = {"left": "←", "right": "→", "up": "↑", "down": "↓", "return": "Enter", "escape": "Esc"}


@dataclass(frozen=True)
class Command:
    """`key` is the key's X11 name in lower case, which VTK gives on every system."""

    key: str
    label: str
    action: Callable[[], object] = field(compare=False)
    on: bool = False
    enabled: bool = True


CommandRow = dict[str, Sequence[Command]]
"""Commands under their headings."""


def paint_buttons(canvas: Canvas, box: Rectangle, rows: Sequence[CommandRow]) -> dict[Rectangle, str]:
    """Returns the key of each button."""
    keys = {}
    for n, row in enumerate(rows):
        x, y = box.x + 4, box.y + (n + 0.5) * box.height / len(rows)
        for heading, commands in row.items():
            x += max(canvas.draw_text(x, y, heading.upper(), 10, theme.FAINT, bold=True) + 10, 62 * (x < 20))
            for command in commands:
                button = _paint_button(canvas, x, y, command)
                keys[button], x = command.key, button.right + 4
            x += 16
    return keys


def _paint_button(canvas: Canvas, x: float, y: float, command: Command) -> Rectangle:
    key_label = _KEY_LABELS.get(command.key, command.key.capitalize())
    key_width = canvas.measure_text(key_label, 12, bold=True)
    box = Rectangle(x, y - 12, key_width + canvas.measure_text(command.label, 12) + 24, 24)
    canvas.draw_rounded_rectangle(box, to_rgba(theme.ACCENT, 0.3) if command.on else theme.CARD)
    canvas.draw_text(x + 8, y, key_label, 12, theme.ACCENT if command.enabled else theme.FAINT, bold=True)
    canvas.draw_text(x + 15 + key_width, y, command.label, 12, theme.TEXT if command.enabled else theme.FAINT)
    return box
