import re
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from stream_lv.core.messages import Result
from stream_lv.results.stored import load
from stream_lv.results.writer import ResultWriter

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")


def read_report(directory):
    return (directory / "report.html").read_text(encoding="utf-8")


def test_the_status_comes_first_and_the_page_stands_alone(write_result, simulated_results):
    doubt = {"status": "doubtful", "reasons": ("apex outside the sector",)}
    directory = write_result(
        [replace(result, **doubt) for result in simulated_results[1]], settings={"mesh": {"lag": 3}}
    )
    html = read_report(directory)
    ef = f">{load(directory).summary['ef_percent']:.1f}<"
    parts = [
        "research use only",
        "Tracking quality: review this",
        "Apex outside",
        ef,
        "End systole",
        "Curves",
        "Segments",
        "lag = 3",
    ]
    positions = [html.index(part) for part in parts]
    assert positions == sorted(positions)
    assert html.count("data:image/jpeg") == 12
    assert all(link.startswith(("#", "data:")) for link in re.findall(r'(?:href|src)="([^"]*)', html))
    assert not re.search(r"\bnan\b", re.sub(r"base64,[^\"]*", "", html))


def test_the_report_has_strain_the_atrium_the_ecg_and_the_readers_note(full_result):
    html = read_report(full_result)
    for text in (
        "<h1>Case &lt;7&gt;",
        "40 s was read",
        "Speckle strain",
        "left atrium",
        ">ECG<",
        "normal ≥ 50",
    ):
        assert text in html
    assert re.search(r'class="bulls-eye".*?aria-label="(.*?)"', html)[1] == "Longitudinal strain"
    assert not re.search(r"territory|LAD|LCX|RCA|\bnan\b", re.sub(r"base64,[^\"]*", "", html))


def test_named_frames_are_not_captioned_as_a_median(write_result, simulated_results):
    results = [replace(simulated_results[1][n % 12], index=n, time_s=n * 0.07) for n in range(38)]
    assert " · median of " in read_report(write_result(results))
    html = read_report(write_result(results, force=True, ed_frame=0, es_frame=4))
    assert "median" not in html and "named frame 0 (ED) and named frame 4 (ES)" in html


def test_names_and_settings_are_escaped(write_result):
    html = read_report(
        write_result(name="<img src=x>&é.seq.nrrd", settings={"<b>": {"note": "</td><script>"}})
    )
    assert "&lt;img src=x&gt;&amp;é" in html
    assert "<img" not in html
    assert html.count("<script>") == 1


def test_no_ventricle_shows_no_numbers(write_result, simulated_results):
    html = read_report(
        write_result([Result(result.index, result.time_s, "lost") for result in simulated_results[1]])
    )
    assert "No left ventricle found" in html
    assert "Ejection fraction" not in html


@pytest.mark.parametrize("count", [1, 2, 3])
def test_a_few_untimed_frames_are_rendered(write_result, simulated_results, count):
    html = read_report(
        write_result([replace(result, time_s=None) for result in simulated_results[1][:count]])
    )
    assert html.count("data:image/jpeg") == count


def test_a_long_stream_shows_a_beat_whose_images_were_recorded(simulated_results, tmp_path):
    frames, results = simulated_results
    writer = ResultWriter(tmp_path)
    for n in range(100):
        writer.add(replace(results[n % 12], index=n, time_s=n * 0.07))
    writer.finish([frames[n % 12] for n in range(50)])
    html = read_report(tmp_path)
    assert html.count("data:image/jpeg") == 12
    assert "End diastole" in html
    assert "<h2>Beats" in html


@pytest.fixture
def run_chromium(tmp_path):
    if not CHROMIUM:
        pytest.skip("Chromium is not installed")

    def run(report, *options):
        headless = ["--headless", "--no-sandbox", "--disable-gpu", f"--user-data-dir={tmp_path / 'profile'}"]
        offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
        command = [CHROMIUM, *headless, *offline, *options, report.as_uri()]
        return subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)

    return run


def test_the_contours_move_in_chromium(write_result, run_chromium):
    run = run_chromium(
        write_result() / "report.html", "--enable-logging=stderr", "--dump-dom", "--virtual-time-budget=400"
    )
    assert "CONSOLE" not in run.stderr
    assert "<button>Pause</button>" in run.stdout
    assert int(re.search(r"<output>Frame (\d+) ", run.stdout)[1]) > 0


def test_the_image_stays_under_the_moving_contours(write_result, run_chromium, tmp_path):
    playing, still, screenshot = (
        write_result() / "report.html",
        tmp_path / "still.html",
        tmp_path / "page.png",
    )
    still.write_text(re.sub(r"(?s)<script>.*</script>", "", read_report(playing.parent)), encoding="utf-8")
    black_fractions = []
    for report in (playing, still):
        run_chromium(report, f"--screenshot={screenshot}", "--window-size=1200,2000")
        black_fractions.append(np.mean(np.array(Image.open(screenshot).convert("L")) < 3))
    assert black_fractions[0] == pytest.approx(black_fractions[1], rel=0.2)
