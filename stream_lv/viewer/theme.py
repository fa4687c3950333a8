"""The window's colors."""

BACKGROUND = "#0b0e13"
CARD = "#151a22"
BLACK = "#000000"
SHADE = "#000000a0"
HALO = "#00000058"
RULE = "#2a323f"
TEXT = "#e8ecf2"
LABEL = "#c3ccd9"
MUTED = "#93a0b3"
FAINT = "#5b6676"
ACCENT = "#5aa9ff"

ENDO = "#ffc83d"
EPI = "#45d0e8"
ATRIUM = "#9be564"
EDIT = "#ff6fd8"

GOOD = "#3ecf8e"
WARNING = "#ffb020"
BAD = "#ff6464"
UNKNOWN = "#394251"

STATES = {
    "tracking": GOOD,
    "ok": GOOD,
    "doubtful": WARNING,
    "review": WARNING,
    "lost": BAD,
    "no-lv": BAD,
    "disconnected": BAD,
    "waiting": MUTED,
    "paused": ACCENT,
    "finished": ACCENT,
}
