"""Nodes that test the runtime without hearts. The directory beside this file registers them."""

import asyncio
import os
import time
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from stream_lv.core.settings import Settings
from stream_lv.runtime.errors import EndOfStream
from stream_lv.runtime.node import Node


@dataclass(frozen=True)
class Item:
    number: int
    values: np.ndarray
    seen: int | None = None
    total: int = 0
    pid: int = 0


@dataclass(frozen=True)
class Echo:
    number: int


@dataclass
class EventLog:
    sent: list = field(default_factory=list)
    received: list = field(default_factory=list)
    events: list = field(default_factory=list)


class ToySettings(Settings):
    count: int = 20
    pause_s: float = 0.0
    fail_at: int = -1
    crash_at: int = -1


class Count(Node):
    settings: ToySettings

    def start(self):
        self.next = 0

    restart = start

    def process(self) -> Item:
        if self.next == self.settings.count:
            raise EndOfStream
        time.sleep(self.settings.pause_s)
        self.context.sent.append(Item(self.next, np.full(8, self.next)))
        self.next += 1
        return self.context.sent[-1]


class Join(Node):
    quick = True

    def process(self, item: Item, echo: Echo | None) -> Item:
        return Item(item.number, item.values, echo and echo.number)


class Relay(Node):
    settings: ToySettings

    def process(self, item: Item) -> Item:
        time.sleep(self.settings.pause_s)
        if item.number == self.settings.fail_at:
            raise ZeroDivisionError("as asked")
        if item.number == self.settings.crash_at:
            os._exit(1)
        return item


class Total(Node):
    """Carries state, so that a lost or doubled message changes every later one."""

    quick = True

    def start(self):
        self.total = 0

    restart = start

    def process(self, item: Item) -> tuple[Item, Echo]:
        self.total += int(item.values.sum()) + (item.seen or 0)
        return Item(item.number, item.values, item.seen, self.total, os.getpid()), Echo(item.number)


class Sink(Node):
    settings: ToySettings
    requires_main_process = True

    def process(self, item: Item) -> None:
        time.sleep(self.settings.pause_s)
        self.context.received.append(item)

    def restart(self):
        self.context.received.clear()

    def finish(self):
        self.context.events.append("finish")

    def close(self):
        self.context.events.append("close")


class FormSettings(Settings):
    hook_log: Path
    fail_at: int = -1


class ThreadedForm(Node):
    """Each subclass is one of the node forms of docs/writing-a-node.md. All add `number` to `total`."""

    settings: FormSettings

    def log_hook(self, name):
        with self.settings.hook_log.open("a") as file:
            print(name, file=file)

    def add_number(self, item, number):
        if item.number == self.settings.fail_at:
            raise ZeroDivisionError("as asked")
        return replace(item, total=item.total + number)

    def start(self):
        self.log_hook("start")

    def process(self, item: Item) -> Item:
        return self.add_number(item, item.number)

    def finish(self):
        self.log_hook("finish")

    def close(self):
        self.log_hook("close")


class QuickForm(ThreadedForm):
    quick = True


class AsyncForm(ThreadedForm):
    async def process(self, item: Item) -> Item:
        await asyncio.sleep(0.001)
        return self.add_number(item, item.number)


class AsyncHooksForm(ThreadedForm):
    """Needs the same event loop in every call."""

    async def start(self):
        self.loop = asyncio.get_running_loop()
        super().start()

    async def process(self, item: Item) -> Item:
        assert asyncio.get_running_loop() is self.loop
        return self.add_number(item, item.number)

    async def finish(self):
        super().finish()

    async def close(self):
        super().close()


class Clock(Node):
    """A second source."""

    def start(self):
        self.numbers = iter(range(1000))

    async def process(self) -> Echo:
        if (number := next(self.numbers, None)) is None:
            raise EndOfStream
        return Echo(number)


class TwoSourcesForm(ThreadedForm):
    def process(self, item: Item, echo: Echo) -> Item:
        return self.add_number(item, echo.number)


def build_loop_tables(lag=1):
    return {
        "count": {"type": "toy-count"},
        "join": {"type": "toy-join", "inputs": {"item": "count", "echo": {"from": "total", "lag": lag}}},
        "relay": {"type": "toy-relay", "inputs": {"item": "join"}},
        "total": {"type": "toy-total", "inputs": {"item": "relay"}},
        "sink": {"type": "toy-sink", "inputs": {"item": "total.item"}},
    }
