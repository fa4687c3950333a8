"""The routes. docs/web.md describes the API."""

import hashlib
import threading
from collections.abc import Callable
from importlib.resources import files
from pathlib import Path

from pydantic import BaseModel, ValidationError
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, Response
from starlette.routing import Mount, Route, WebSocketRoute
from starlette.staticfiles import StaticFiles
from starlette.websockets import WebSocket

import stream_lv
from stream_lv.core.surface import RINGS, SECTORS
from stream_lv.corrections.corrector import EditConflictError
from stream_lv.corrections.edits import DEFAULT_RADIUS_MM, RADIUS_LIMITS_MM
from stream_lv.errors import InputError
from stream_lv.measures.beat import MEASURES
from stream_lv.runtime.errors import NodeError
from stream_lv.web.case_images import render_thumbnail
from stream_lv.web.case_session import CaseSession
from stream_lv.web.live import stream_live_scenes
from stream_lv.web.payloads import Json
from stream_lv.web.requests import ChangeRequest, GeometryRequest, ImageRequest, PreviewRequest
from stream_lv.web.settings import WebSettings
from stream_lv.web.worklist import Worklist

MAX_BODY_BYTES = 4 << 20
_MAX_OPEN_CASES = 4
_STATIC_DIRECTORY = Path(__file__).with_name("static")
_LIBRARY_FILES = {
    "vue.js": ("trame_client", "module/vue3-www/vue.global.js"),
    "vtk.js": ("trame_vtk", "modules/common/serve/trame-vtk.js"),
}
"""The JavaScript bundles of the 3D view, as Python packages install them."""


class ReviewApplication:
    """The state behind the routes. `asgi` has no access control of its own."""

    def __init__(self, settings: WebSettings) -> None:
        self._settings, self.worklist = settings, Worklist(settings.directory)
        self._sessions: dict[Path, CaseSession] = {}
        self._sessions_lock = threading.Lock()
        case = "/api/cases/{case_id}"
        self.asgi = Starlette(
            routes=[
                Route("/", lambda _: FileResponse(_STATIC_DIRECTORY / "index.html")),
                Mount("/static", StaticFiles(directory=_STATIC_DIRECTORY)),
                Route("/libraries/{name}", _get_library),
                Route("/api/settings", self._get_settings),
                Route("/api/cases", self._list_cases),
                Route(
                    case,
                    lambda request: JSONResponse(self._describe_case(self._open_case(request, refresh=True))),
                ),
                Route(f"{case}/thumbnail", self._get_thumbnail),
                self._make_case_route(f"{case}/image", ImageRequest, CaseSession.render_image),
                self._make_case_route(f"{case}/geometry", GeometryRequest, CaseSession.compute_geometry),
                self._make_case_route(f"{case}/preview", PreviewRequest, CaseSession.preview),
                self._make_case_route(f"{case}/changes", ChangeRequest, self._change_case),
                WebSocketRoute("/api/live", self._stream_live),
            ],
            exception_handlers=dict.fromkeys([InputError, NodeError, OSError, HTTPException], _report_error),
        )

    def flush(self) -> None:
        """Write every pending corrected result."""
        for session in list(self._sessions.values()):
            session.flush()

    def _get_settings(self, _: Request) -> Response:
        return JSONResponse(
            {
                "version": stream_lv.__version__,
                "live": self._settings.live_address is not None,
                "measures": {key: measure._asdict() for key, measure in MEASURES.items()},
                "radius_mm": [RADIUS_LIMITS_MM[0], DEFAULT_RADIUS_MM, RADIUS_LIMITS_MM[1]],
                "mesh_shape": [RINGS, SECTORS],
            }
        )

    def _list_cases(self, request: Request) -> Response:
        if "if-none-match" not in request.headers:  # a page's first request, and not a poll
            self.flush()
        content = self.worklist.read_json()
        headers = {"etag": f'"{hashlib.sha256(content).hexdigest()[:16]}"'}
        if request.headers.get("if-none-match") == headers["etag"]:
            return Response(status_code=304, headers=headers)
        return Response(content, media_type="application/json", headers=headers)

    def _find_case(self, request: Request) -> Path:
        if (directory := self.worklist.find_directory(request.path_params["case_id"])) is None:
            raise HTTPException(404, "this case does not exist")
        return directory

    def _open_case(self, request: Request, *, refresh: bool) -> CaseSession:
        """`refresh` reloads a case that another process changed. It waits for a change in progress."""
        directory = self._find_case(request)
        known = self._sessions.get(directory)
        outdated = refresh and known and known.is_outdated
        with self._sessions_lock:
            session = self._sessions.get(directory)
            if session is None or (outdated and session is known):
                session = CaseSession(directory, self._settings.images)
            recent = [item for item in self._sessions.items() if item[0] != directory]
            self._sessions = dict([*recent[1 - _MAX_OPEN_CASES :], (directory, session)])
        for _, evicted in recent[: 1 - _MAX_OPEN_CASES]:
            evicted.flush()
        return session

    def _describe_case(self, session: CaseSession) -> Json:
        return session.describe(show_patient_name=self._settings.show_patient_names)

    def _change_case(self, session: CaseSession, body: ChangeRequest) -> Json:
        with session.lock:  # the response must not include a later change by another reader
            session.change(body)
            return self._describe_case(session)

    def _get_thumbnail(self, request: Request) -> Response:
        svg = render_thumbnail(self._find_case(request))
        return Response(svg, media_type="image/svg+xml", headers={"cache-control": "private, max-age=3600"})

    def _make_case_route[Body: BaseModel](
        self, path: str, body_type: type[Body], handle: Callable[[CaseSession, Body], Json]
    ) -> Route:
        async def respond(request: Request) -> Response:
            body = await _read_body(request, body_type)
            refresh = isinstance(body, ChangeRequest)
            return await run_in_threadpool(
                lambda: JSONResponse(handle(self._open_case(request, refresh=refresh), body))
            )

        return Route(path, respond, methods=["POST"])

    async def _stream_live(self, websocket: WebSocket) -> None:
        if self._settings.live_address is None:
            await websocket.close()
        else:
            await stream_live_scenes(websocket, self._settings.live_address, self._settings.keys)


def _get_library(request: Request) -> Response:
    if (location := _LIBRARY_FILES.get(request.path_params["name"])) is None:
        raise HTTPException(404, "this library does not exist")
    return FileResponse(
        str(files(location[0]) / location[1]), headers={"cache-control": "private, max-age=3600"}
    )


async def _read_body[Body: BaseModel](request: Request, body_type: type[Body]) -> Body:
    content = bytearray()
    async for chunk in request.stream():
        content += chunk
        if len(content) > MAX_BODY_BYTES:
            raise HTTPException(413, f"the request exceeds {MAX_BODY_BYTES >> 20} MB")
    try:
        return body_type.model_validate_json(content)
    except ValidationError as error:
        first_error = error.errors()[0]
        location = ".".join(map(str, first_error["loc"])) or "the request"
        raise InputError(f"{location}: {first_error['msg']}") from None


def _report_error(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return JSONResponse({"error": error.detail}, error.status_code)
    status = 409 if isinstance(error, EditConflictError) else 422 if isinstance(error, InputError) else 500
    return JSONResponse({"error": str(error).encode(errors="replace").decode()}, status)
