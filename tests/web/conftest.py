import shutil
from contextlib import ExitStack

import httpx
import pytest

from stream_lv.core.messages import Result
from stream_lv.core.surface import Ventricle
from stream_lv.corrections.wall_fitting import offset_wall
from stream_lv.files import write
from stream_lv.results.source import SourceReference
from stream_lv.results.writer import ResultWriter
from stream_lv.simulate import SimulatedLoop
from stream_lv.web.server import WebServer
from stream_lv.web.settings import WebSettings

MARKUP = '<img src=x onerror="document.title=1">'


@pytest.fixture(scope="package")
def loop():
    return SimulatedLoop(seed=3, frames=12, shape=(80, 68, 84))


@pytest.fixture(scope="package")
def study_template(loop, tmp_path_factory):
    """Three results of one loop: its true walls, walls that are 2 mm too small, and no ventricle."""
    directory = tmp_path_factory.mktemp("web")
    write(path := directory / "loop.dcm", loop)
    for name, label, offset_mm in ("a", "Case A", 0), ("b", MARKUP, -2), ("c", "Case C", None):
        with ResultWriter(directory / "study" / name, source=SourceReference(path)) as writer:
            for index, time_s in enumerate(loop.times_s):
                if offset_mm is None:
                    writer.add(Result(index, time_s, "lost"))
                else:
                    truth = loop.ventricle(index)
                    walls = Ventricle(offset_wall(truth.endo, offset_mm), truth.epi)
                    writer.add(Result(index, time_s, "tracking", walls.endo, walls.epi, confidence=1.0))
            writer.finish(reasons=["the walls are hard to see"] * bool(offset_mm), extra={"label": label})
    return directory


@pytest.fixture
def study(study_template, tmp_path):
    return shutil.copytree(study_template, tmp_path / "copy") / "study"


@pytest.fixture
def start_server(study):
    with ExitStack() as stack:
        yield lambda **settings: stack.enter_context(
            WebServer(WebSettings(**{"directory": study} | settings))
        )


@pytest.fixture
def server(start_server):
    return start_server()


@pytest.fixture
def client(server):
    headers = {"authorization": f"Bearer {server.token}"}
    with httpx.Client(
        base_url=f"http://127.0.0.1:{server.port}", headers=headers, trust_env=False, timeout=120
    ) as client:
        yield client


@pytest.fixture(scope="package")
def browser():
    from playwright.sync_api import sync_playwright

    if (executable := shutil.which("chromium")) is None:
        pytest.skip("the browser tests need chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=["--enable-unsafe-swiftshader"])


@pytest.fixture
def page(browser):
    """A page that fails its test on a script error, a policy violation or a request to another host."""
    from playwright.sync_api import expect

    expect.set_options(timeout=120_000)  # the first request may compile kernels
    problems = []
    with browser.new_context(viewport={"width": 1366, "height": 768}) as context:
        page = context.new_page()
        page.set_default_timeout(120_000)
        page.on("pageerror", problems.append)
        page.on(
            "console", lambda message: "Security Policy" in message.text and problems.append(message.text)
        )
        local = ("http://127.0.0.1:", "data:")
        page.on("request", lambda request: request.url.startswith(local) or problems.append(request.url))
        yield page
    assert not problems
