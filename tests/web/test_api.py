import csv
import json
import shutil
import signal
import ssl
import subprocess
import sys

import httpx
import pydicom
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from stream_lv.errors import InputError
from stream_lv.results.audit_log import read_audit_log
from stream_lv.results.source import SourceReference
from stream_lv.results.stored import load
from stream_lv.results.writer import ResultWriter
from stream_lv.runtime.network import Address
from stream_lv.web.launch import WebProcess
from stream_lv.web.server import check_settings
from stream_lv.web.settings import WebSettings

OFFSET = {"kind": "offset", "offset_mm": 1}


def get_case_url(client, result):
    return next(
        f"/api/cases/{row['id']}" for row in client.get("/api/cases").json() if row["result"] == result
    )


def post_change(client, url, action, revision=None, **fields):
    revision = revision or client.get(url).json()["revision"]
    return client.post(
        f"{url}/changes", json={"revision": revision, "reader": "Ann", "action": action} | fields
    )


def test_every_route_needs_the_token(client, server):
    case_url = get_case_url(client, "a")
    del client.headers["authorization"]
    paths = ["/", "/static/main.js", "/libraries/vue.js", "/api/settings", "/api/cases", case_url, "/missing"]
    for path in [*paths, f"{case_url}/thumbnail"]:
        for parameters in {}, {"token": ""}, {"token": "é"}, {"token": server.token[:-1]}:
            assert client.get(path, params=parameters).status_code == 403
    for name in "image", "geometry", "preview", "changes":
        assert client.post(f"{case_url}/{name}", json={}).status_code == 403
    assert client.get("/", params={"token": server.token}).status_code == 200
    assert client.get("/api/cases").status_code == 200  # by the cookie
    assert client.post(f"{case_url}/changes", json={}).status_code == 403  # which needs an Origin to write


@pytest.mark.parametrize(
    "headers",
    [
        {"host": "other.example"},
        {"host": "["},
        {"origin": "http://other.example"},
        {"origin": "http://127.0.0.1:1"},
        {"origin": "null"},
    ],
)
def test_a_foreign_host_or_origin_is_refused_even_with_the_token(client, headers):
    assert client.get("/api/cases", headers=headers).status_code == 403


def test_the_websocket_checks_the_token_and_the_origin(start_server, tmp_path):
    from stream_lv.pipeline.broadcast import Broadcast

    with Broadcast() as broadcast:
        server = start_server(live_address=broadcast.address)
        url = f"ws://127.0.0.1:{server.port}/api/live"
        for query, origin in ("", None), (f"?token={server.token}", "http://other.example"):
            with pytest.raises(InvalidStatus, match="403"), connect(url + query, origin=origin, proxy=None):
                pass
        with connect(f"{url}?token={server.token}", proxy=None) as websocket:
            websocket.send("")
            assert json.loads(websocket.recv(60))["state"] == "waiting"


def test_off_loopback_needs_tls(study):
    """The check is called alone, so that no socket is bound even if it fails."""
    with pytest.raises(InputError, match="needs TLS"):
        check_settings(WebSettings(directory=study, host="0.0.0.0"))


def test_tls_serves_https_with_a_secure_cookie(start_server, tmp_path):
    if not shutil.which("openssl"):
        pytest.skip("making a certificate needs openssl")
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    command = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True)
    with pytest.raises(InputError, match="TLS certificate"):
        start_server(tls_cert=certificate)
    server = start_server(tls_cert=certificate, tls_key=key)
    response = httpx.get(server.url, verify=ssl.create_default_context(cafile=certificate), trust_env=False)
    assert server.url.startswith("https:") and response.headers["set-cookie"].endswith("Secure")


def test_no_request_reaches_a_file_outside_the_directory(client, study, tmp_path):
    outside = shutil.copytree(study / "a", tmp_path / "outside")
    (study / "linked").symlink_to(outside)
    (study / "b" / "audit.jsonl").symlink_to(outside / "report.html")
    rows = {row["result"]: row for row in client.get("/api/cases").json()}
    assert list(rows) == ["a", "b", "c"] and rows["b"]["status"] == "failed"
    assert client.get(f"/api/cases/{rows['b']['id']}").status_code == 422
    for path in (
        "/static/..%2fapp.py",
        "/libraries/..%2f__init__.py",
        "/api/cases/..%2f..%2foutside",
        "/api/cases/a",
    ):
        assert client.get(path).status_code == 404


def test_patient_names_appear_only_on_request(start_server, study):
    dataset = pydicom.dcmread(path := study.parent / "loop.dcm")
    dataset.PatientName = "Doe^Jane"
    dataset.save_as(path := path.with_name("named.dcm"))
    with ResultWriter(study / "named", source=SourceReference(path)) as writer:
        for result in load(study / "a").results:
            writer.add(result)
        writer.finish()
    for shown in False, True:
        server = start_server(show_patient_names=shown)
        with httpx.Client(
            base_url=f"http://127.0.0.1:{server.port}",
            params={"token": server.token},
            trust_env=False,
            timeout=120,
        ) as client:
            assert ("Doe Jane" in client.get(get_case_url(client, "named")).text) == shown
            assert "Doe" not in client.get("/api/cases").text


def test_the_worklist_follows_the_directory(client, study):
    first = client.get("/api/cases")
    assert [row["status"] for row in first.json()][1:] == ["review", "no-lv"]
    conditional = {"if-none-match": first.headers["etag"]}
    assert client.get("/api/cases", headers=conditional).status_code == 304
    shutil.copytree(study / "a", study / ".unfinished")
    shutil.copytree(study / "a", study / "day 2" / "d")
    (study / "c" / "summary.json").write_text("{")
    rows = {row["result"]: row for row in client.get("/api/cases", headers=conditional).json()}
    assert list(rows) == ["a", "b", "c", "day 2/d"] and rows["c"]["status"] == "failed"


def test_two_readers_never_overwrite_each_other(client, start_server, study):
    url = get_case_url(client, "a")
    revision = client.get(url).json()["revision"]
    other = start_server()
    other_client = httpx.Client(
        base_url=f"http://127.0.0.1:{other.port}", params={"token": other.token}, trust_env=False, timeout=120
    )
    with other_client:
        assert other_client.get(url).json()["revision"] == revision
        assert post_change(client, url, "edit", revision, edit=OFFSET).status_code == 200
        for each in client, other_client:
            for action in "edit", "accept":
                response = post_change(each, url, action, revision, edit=OFFSET, reader="Bob")
                assert response.status_code == 409 and "Ann" in response.json()["error"]
    assert [entry.reader for entry in read_audit_log(study / "a")] == ["Ann"]


def test_a_decision_updates_the_batch_table(client, study):
    (study / "batch.csv").write_text("input,result,status,frames,ef_percent\nloop.dcm,a,ok,12,1\n")
    url = get_case_url(client, "a")
    edited = post_change(client, url, "edit", edit=OFFSET).json()
    assert post_change(client, url, "accept", reader="=Ann").json()["review"]["state"] == "accepted"
    (row,) = csv.DictReader((study / "batch.csv").read_text(encoding="utf-8-sig").splitlines())
    assert (row["review"], row["reader"], row["corrected"]) == ("accepted", "'=Ann", "yes")
    assert (
        float(row["ef_percent"]) == edited["values"]["ef_percent"] != edited["automatic_values"]["ef_percent"]
    )


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"action": "undo"}, "nothing to undo"),
        ({"action": "accept", "reader": " "}, "reader"),
        ({"action": "accept", "reader": "a\nb"}, "reader"),
        ({"action": "edit", "edit": {"kind": "lock", "frame": 99}}, "frame 99"),
        ({"action": "edit", "edit": {"kind": "pin", "frame": 0, "point": [900, 0, 0]}}, "that far"),
    ],
)
def test_an_invalid_change_is_refused_and_changes_nothing(client, study, fields, cause):
    response = post_change(client, get_case_url(client, "a"), **fields)
    assert response.status_code == 422 and cause in response.json()["error"]
    assert not read_audit_log(study / "a")


def test_a_case_without_its_images_opens_and_names_no_path(client, study):
    summary = json.loads((study / "a" / "summary.json").read_text())
    summary["source"]["fingerprint"] = "0"
    (study / "a" / "summary.json").write_text(json.dumps(summary))
    case = client.get(url := get_case_url(client, "a")).json()
    assert "--images" in case["image_error"] and "/" not in case["image_error"]
    assert client.post(f"{url}/image", json={"frame": 0, "views": case["views"]}).json() == {"image": None}
    assert "<path" in client.get(f"{url}/thumbnail").text


def test_serve_prints_its_url_and_saves_on_exit(study):
    command = [sys.executable, "-m", "stream_lv", "serve", study / "a", "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            base_url, token = process.stdout.readline().strip().split("/?token=")
            assert base_url.startswith("http://127.0.0.1:") and len(token) > 40
            with httpx.Client(
                base_url=base_url, params={"token": token}, trust_env=False, timeout=120
            ) as client:
                post_change(client, get_case_url(client, "a"), "edit", edit=OFFSET).raise_for_status()
            process.send_signal(signal.SIGTERM)
            assert process.wait(60) == 0
        finally:
            process.kill()
    assert load(study / "a" / "corrected").document.edits == 1


def test_a_server_process_reports_a_port_that_is_in_use(server, study):
    with pytest.raises(InputError, match="cannot serve"):
        WebProcess(study, Address("127.0.0.1", server.port))
