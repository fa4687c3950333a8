"""Reads frames from the job's feed."""

from stream_lv.core.messages import Arrival
from stream_lv.pipeline.feeds import SourceSettings
from stream_lv.pipeline.job import JobContext
from stream_lv.runtime.node import Node


class SourceNode(Node):
    settings: SourceSettings
    context: JobContext
    quick = requires_main_process = True

    async def process(self) -> Arrival:
        return await self.context.job.feed.get_arrival()

    def restart(self) -> None:
        self.context.job.feed.restart()

    def get_backlog(self) -> tuple[int, int]:
        return self.context.job.feed.get_backlog()
