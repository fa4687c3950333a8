"""A node that appends each frame's cavity volume to a text file."""

from pathlib import Path

from stream_lv.core.messages import Result
from stream_lv.core.settings import Settings
from stream_lv.runtime.node import Node


class VolumeLogSettings(Settings):
    path: Path = Path("volumes.txt")


class VolumeLog(Node):
    settings: VolumeLogSettings

    def start(self) -> None:
        self.file = self.settings.path.open("a", encoding="utf-8")

    def process(self, result: Result) -> None:
        print(result.index, result.endo_ml, file=self.file, flush=True)

    def close(self) -> None:
        self.file.close()
