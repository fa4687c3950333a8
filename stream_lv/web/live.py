"""The WebSocket of the live page."""

import asyncio
import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from starlette.websockets import WebSocket, WebSocketDisconnect

from stream_lv.pipeline.live_scene_feed import LiveSceneFeed
from stream_lv.web import payloads

HEARTBEAT_S = 0.5
_POLL_S = 0.01
_MIN_INTERVAL_S = 1 / 30
_IMAGE_PIXELS = 224


async def stream_live_scenes(websocket: WebSocket, address: str, keys: Path | None) -> None:
    """Answer each message, which names a color scale, with the newest scene.

    A tab requests a scene only when it has drawn the last one, so a slow tab queues nothing.
    """
    await websocket.accept()
    loop = asyncio.get_running_loop()
    # A ZeroMQ socket must stay on one thread.
    with ThreadPoolExecutor(1, "live-page") as executor, suppress(WebSocketDisconnect):
        feed = await loop.run_in_executor(executor, LiveSceneFeed, address, keys)
        try:
            while True:
                scale_field, start_s = await websocket.receive_text(), time.monotonic()
                await websocket.send_text(
                    await loop.run_in_executor(executor, _wait_for_scene, feed, scale_field)
                )
                await asyncio.sleep(start_s + _MIN_INTERVAL_S - time.monotonic())
        finally:
            executor.submit(feed.close)


def _wait_for_scene(feed: LiveSceneFeed, scale_field: str) -> str:
    """The next scene as JSON, or the current one after `HEARTBEAT_S`."""
    deadline_s = time.monotonic() + HEARTBEAT_S
    while not feed.advance(now_s := time.monotonic()) and now_s < deadline_s:
        time.sleep(_POLL_S)
    scene = feed.build_scene()
    views = payloads.build_default_views(scene)
    message = payloads.encode_measures(scene) | {
        "source": scene.source,
        "stale": scene.stale,
        "final_status": scene.final_status,
        "rates": scene.rates and asdict(scene.rates),
        "views": [view.model_dump() for view in views],
    }
    if scene.image and scene.result:
        message["image"] = payloads.encode_image(scene.image, views, _IMAGE_PIXELS, (0, 255))
        message["geometry"] = payloads.encode_geometry(scene, views, scene.select_scale(scale_field))
    return json.dumps(message)
