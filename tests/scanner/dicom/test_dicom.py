import codecs
import runpy
import shutil
import socket
import stat
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pydicom
import pytest
from pynetdicom import AE, evt

from stream_lv.core.frame import Frame, Geometry
from stream_lv.errors import InputError
from stream_lv.files import qlab, read, write
from stream_lv.files.fingerprint import LoopFingerprint
from stream_lv.results.stored import load
from stream_lv.runtime.network import Address, is_loopback
from stream_lv.scanner.allowlist import PeerAllowlist
from stream_lv.scanner.dicom.sender import send_files
from stream_lv.scanner.output_directory import OutputDirectory
from stream_lv.scanner.replay import replay_recording
from stream_lv.scanner.sockets import create_tls_context
from stream_lv.simulate import SimulatedLoop

DICOM = {"dicom": Address("127.0.0.1", 0)}
MEASURES = ("frames", "edv_ml", "esv_ml", "ef_percent")


def get_url(harness):
    return f"dicom://{harness.addresses['dicom']}"


def get_address(harness):
    return "127.0.0.1", harness.addresses["dicom"].port


def approximate_measures(summary):
    return pytest.approx([summary[key] for key in MEASURES], rel=1e-3)


def write_instances(directory, frames, series="1.2.3", first=1):
    paths = [directory / f"{series}-{k}.dcm" for k in range(len(frames))]
    for k, (path, frame) in enumerate(zip(paths, frames, strict=True), start=first):
        write(
            path,
            [frame],
            attributes={"SeriesInstanceUID": series, "InstanceNumber": str(k), "FrameTime": "80"},
        )
    return paths


def test_a_mixed_association_from_dcmtk(
    harness, tmp_path, qlab_recording, expected_summary, sample_builders, run_dcmtk
):
    sample_builders.build_clip().save_as(tmp_path / "clip", enforce_file_format=True)
    run_dcmtk("dcmcjpeg", "+eb", tmp_path / "clip", tmp_path / "jpeg")
    sample_builders.build_native_clip("Philips").save_as(tmp_path / "native", enforce_file_format=True)
    report = qlab.create_instance("1.2.840.10008.5.1.4.1.1.88.33", {})
    report.save_as(tmp_path / "report", enforce_file_format=True)
    sample_builders.build_enhanced_us(qlab_recording, shuffle=True).save_as(
        tmp_path / "enhanced", enforce_file_format=True
    )
    harness.start(DICOM)
    assert run_dcmtk("echoscu", "-aec", "STREAM_LV", *get_address(harness)).returncode == 0
    files = [
        tmp_path / "jpeg",
        qlab_recording.path,
        *(tmp_path / name for name in ("native", "report", "enhanced")),
    ]
    sent = run_dcmtk("dcmsend", "-v", "--no-uid-checks", "-aec", "STREAM_LV", *get_address(harness), *files)
    assert "with status SUCCESS  : 5" in sent.stdout + sent.stderr
    harness.stop()
    assert harness.read_outcomes() == ["analysed", "duplicate", "refused", "refused", "refused"]
    assert approximate_measures(expected_summary) == [harness.read_summaries()[0][key] for key in MEASURES]
    assert len(load(harness.list_results()[0]).images()) == len(qlab_recording)
    stored_paths = list((harness.out / ".received").glob("*.dcm"))
    assert len(stored_paths) == 5
    if sys.platform != "win32":
        assert {stat.S_IMODE(path.stat().st_mode) for path in stored_paths} == {0o600}


def test_a_restart_finishes_what_was_acknowledged_and_repeats_nothing(harness, qlab_recording, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("stream_lv.scanner.scheduler.AnalysisScheduler.submit_serial", lambda *_: None)
        send_files([qlab_recording.path], get_url(harness.start(DICOM)))
        harness.stop()
    (harness.out / ".working-killed").mkdir()
    (harness.out / ".received/incoming/half").write_bytes(b"x")
    harness.start(DICOM).stop()
    assert harness.read_outcomes() == ["analysed"]
    assert not [*harness.out.glob(".working*"), *harness.out.glob(".received/incoming/*")]
    (harness.out / "listen.csv").unlink()
    harness.start(DICOM).stop()
    replay_recording(qlab_recording, get_url(harness.start(DICOM)))
    harness.stop()
    assert harness.read_outcomes() == ["analysed", "duplicate"]
    assert len(harness.list_results()) == 1


def test_an_enhanced_loop_with_thousands_of_slices(harness, tmp_path, sample_builders):
    frames = [Frame(np.zeros((210, 90, 90), np.uint8), k / 10, Geometry((1, 1, 1))) for k in range(10)]
    sample_builders.build_enhanced_us(frames).save_as(tmp_path / "long", enforce_file_format=True)
    send_files([tmp_path / "long"], get_url(harness.start(DICOM)))
    harness.stop()
    assert [summary["frames"] for summary in harness.read_summaries()] == [10]


def test_only_received_files_with_a_result_expire(
    harness, tmp_path, qlab_recording, sample_builders, wait_until
):
    sample_builders.build_clip().save_as(tmp_path / "clip", enforce_file_format=True)
    write(tmp_path / "loop.dcm", qlab_recording[:2])
    send_files([tmp_path / "clip", tmp_path / "loop.dcm"], get_url(harness.start(DICOM)))
    harness.stop()
    assert len(list(harness.out.glob(".received/*.dcm"))) == 2
    harness.start(DICOM, keep_days=0)
    wait_until(lambda: len(list(harness.out.glob(".received/*.dcm"))) < 2)
    harness.stop()
    (refused,) = (row["input"] for row in harness.read_ingest_log() if row["outcome"] == "refused")
    assert list(harness.out.glob(".received/*.dcm")) == [harness.out / refused]


def test_a_full_disk_gets_out_of_resources(harness, qlab_recording):
    with pytest.raises(InputError, match="A700"):
        send_files([qlab_recording.path], get_url(harness.start(DICOM, min_free_bytes=2**62)))
    assert harness.read_outcomes() == ["turned away"]
    assert not [path for path in harness.out.glob(".received/**/*") if path.is_file()]


def test_an_aborted_transfer_leaves_nothing(harness, qlab_recording, wait_until):
    harness.start(DICOM)
    ae = AE()
    ae.add_requested_context(qlab.SOP_CLASS, pydicom.uid.ExplicitVRLittleEndian)
    association, sent = ae.associate(*get_address(harness), max_pdu=4096), []
    association.acceptor.primitive.maximum_length_received = 4096

    def cut(_):
        sent.append(1)
        if len(sent) == 20:
            wait_until(lambda: list(harness.out.glob(".received/incoming/*")))
            association.dul.socket.socket.shutdown(socket.SHUT_RDWR)

    association.bind(evt.EVT_PDU_SENT, cut)
    assert "Status" not in association.send_c_store(pydicom.dcmread(qlab_recording.path))
    wait_until(lambda: not list(harness.out.glob(".received/incoming/*")))
    assert not harness.read_ingest_log()


def test_peers_that_disconnect_without_a_request_occupy_no_slot(harness, run_dcmtk, wait_until):
    harness.start(DICOM)
    for _ in range(40):
        socket.create_connection(get_address(harness)).close()
    wait_until(lambda: run_dcmtk("echoscu", *get_address(harness)).returncode == 0, 15)


def test_an_output_directory_has_one_listener(harness):
    with pytest.raises(InputError, match="another listener"):
        OutputDirectory(harness.start(DICOM).out, 0)


def test_volumes_from_replay_match_the_whole_loop(harness, qlab_recording, expected_summary):
    replay_recording(qlab_recording, get_url(harness.start(DICOM, idle_s=3)) + "?per=volume", speed=4)
    harness.wait_for_rows(1)
    (summary,) = harness.read_summaries()
    assert approximate_measures(expected_summary) == [summary[key] for key in MEASURES]
    assert load(harness.list_results()[0]).images().times_s == qlab_recording.times_s


@pytest.mark.parametrize("order", [[1, 0, 2, 2, 4, 3, 5, 7, 6, 8, 9, 1], [0, 2, 3, 4, 5, 6, 7, 8, 9, 1]])
def test_reordered_and_repeated_volumes(harness, tmp_path, qlab_recording, expected_summary, order):
    paths = write_instances(tmp_path, qlab_recording)
    send_files([paths[k] for k in order], get_url(harness.start(DICOM)))
    harness.stop()
    (summary,) = harness.read_summaries()
    assert approximate_measures(expected_summary) == [summary[key] for key in MEASURES]


def test_senders_and_series_stay_apart_and_gaps_keep_their_time(harness, tmp_path, qlab_recording):
    first, second = (
        write_instances(tmp_path, qlab_recording[:4]),
        write_instances(tmp_path, qlab_recording[4:7], "1.2.4", first=50),
    )
    harness.start(DICOM)
    send_files([first[0], second[0], first[1], second[1], first[3], second[2]], get_url(harness))
    send_files(first[:2], get_url(harness) + "?from=OTHER")
    harness.stop()
    times = sorted([result.time_s for result in load(path).results] for path in harness.list_results())
    assert times == [[0, 0.08], [0, 0.08, 0.16], [0, 0.08, 0.24]]


def test_enhanced_volumes_and_a_stream_cut_by_a_kill(
    harness, tmp_path, qlab_recording, sample_builders, monkeypatch
):
    for k in range(3):
        dataset = sample_builders.build_enhanced_us([replace(qlab_recording[k], time_s=0)])
        dataset.SeriesInstanceUID, dataset.InstanceNumber = "1.2.3", k + 1
        dataset.AcquisitionDateTime = f"20200101120000.{k}"
        dataset.save_as(tmp_path / f"{k}.dcm", enforce_file_format=True)
    with monkeypatch.context() as patch:
        patch.setattr(
            "stream_lv.scanner.dicom.series.DicomSeries.finish", lambda series: series._segment.close()
        )
        send_files(sorted(tmp_path.glob("*.dcm")), get_url(harness.start(DICOM)))
        harness.stop()
    last = max(harness.out.glob(".received/*/*.dcm"))
    last.rename(harness.out / ".received" / last.name)  # stored, but not yet moved to its series
    harness.start(DICOM).stop()
    (result,) = harness.list_results()
    assert [row.time_s for row in load(result).results] == [0, 0.1, 0.2]


@pytest.mark.parametrize("endpoint", ["dicom", "igtl_server", "igtl_out"])
def test_an_address_off_loopback_needs_an_allowlist(harness, monkeypatch, endpoint):
    # Loopback is made to count as remote, so that a broken guard would still bind only loopback.
    monkeypatch.setattr("stream_lv.scanner.allowlist.is_loopback", lambda host: False)
    with pytest.raises(InputError, match="--allow"):
        harness.start({"watch": harness.out.parent, endpoint: Address("127.0.0.1", 0)})


def test_only_loopback_addresses_count_as_loopback():
    hosts = ["127.0.0.1", "localhost", "[::1]", "0.0.0.0", "[::]", "192.0.2.1", "localhost.example.org"]
    assert [host for host in hosts if is_loopback(host)] == hosts[:3]


def test_ae_titles_may_contain_spaces(harness, run_dcmtk):
    harness.start({"dicom": Address.parse("ECHO LAB #1@127.0.0.1:0"), "allow": ["US ROOM 2@127.0.0.1"]})
    assert harness.addresses["dicom"].name == "ECHO LAB #1"
    assert (
        run_dcmtk("echoscu", "-aet", "US ROOM 2", "-aec", "ECHO LAB #1", *get_address(harness)).returncode
        == 0
    )
    harness.stop()
    with pytest.raises(InputError, match="16 characters"):
        harness.start({"dicom": Address.parse("A TITLE THAT IS TOO LONG@127.0.0.1:0")})


def test_uncompressed_is_preferred_then_lossless(harness):
    uid, ae = pydicom.uid, AE()
    offers = [
        [uid.JPEGBaseline8Bit, uid.RLELossless, uid.ImplicitVRLittleEndian],
        [uid.JPEGBaseline8Bit, uid.JPEG2000, uid.JPEGLosslessSV1],
        [uid.JPEGBaseline8Bit],
    ]
    for offer in offers:
        ae.add_requested_context(uid.EnhancedUSVolumeStorage, offer)
    association = ae.associate(*get_address(harness.start(DICOM)))
    accepted = [context.transfer_syntax[0] for context in association.accepted_contexts]
    association.release()
    assert accepted == [offer[-1] for offer in offers]


def test_allowed_peers(harness, run_dcmtk):
    harness.start({**DICOM, "allow": ["EPIQ@127.0.0.0/8", "VIVID@127.0.0.9"]})
    codes = [
        run_dcmtk("echoscu", "-aet", title, *get_address(harness)).returncode
        for title in ("EPIQ", "VIVID", "OTHER")
    ]
    assert codes == [0, 1, 1]


def test_allowlist_rules():
    allowlist = PeerAllowlist(["192.0.2.0/24, EPIQ@198.51.100.7", "CX50"], "0.0.0.0")
    assert allowlist.is_allowed("::ffff:192.0.2.9", "ANY")
    assert allowlist.is_allowed("203.0.113.1", "CX50")
    assert not allowlist.is_allowed("198.51.100.7", "ANY")
    assert not PeerAllowlist(["CX50", "192.0.2.1"], "0.0.0.0", use_titles=False).is_allowed("203.0.113.1")
    for entries in ["CX50"], ["scanner.example.org"], ["192.0.2.300"]:
        with pytest.raises(InputError, match="--allow"):
            PeerAllowlist(entries, "0.0.0.0", use_titles=False)


def test_tls(harness, tmp_path, sample_builders):
    if not shutil.which("openssl"):
        pytest.skip("openssl is not installed")
    key, cert = tmp_path / "key.pem", tmp_path / "cert.pem"
    subprocess.run(
        [
            *["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test"],
            *["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", cert],
        ],
        check=True,
        capture_output=True,
    )
    sample_builders.build_clip().save_as(tmp_path / "clip", enforce_file_format=True)
    harness.start({**DICOM, "tls": create_tls_context(cert, key, cert, server=True)})
    secure = get_url(harness).replace("dicom:", "dicoms:") + f"?ca={cert}"
    with socket.create_connection(
        get_address(harness)
    ):  # a peer that never starts its handshake blocks no other
        send_files([tmp_path / "clip"], f"{secure}&cert={cert}&key={key}")
    for unauthenticated in get_url(harness), secure:
        with pytest.raises(InputError):
            send_files([tmp_path / "clip"], unauthenticated)
    assert len(harness.read_ingest_log()) == 1


@pytest.mark.parametrize(
    ("option", "query", "files"), [("+xa", "", 1), ("+xi", "", 1), ("+xa", "?per=volume", 10)]
)
def test_replay_to_storescp(tmp_path, qlab_recording, run_dcmtk, free_port, wait_until, option, query, files):
    server = run_dcmtk("storescp", "--promiscuous", option, "-od", tmp_path, free_port, wait=False)
    try:
        wait_until(lambda: run_dcmtk("echoscu", "127.0.0.1", free_port).returncode == 0)
        replay_recording(qlab_recording, f"dicom://127.0.0.1:{free_port}{query}", speed=100)
    finally:
        server.kill()
        server.wait()
    received = read(tmp_path)
    assert len(list(tmp_path.iterdir())) == files
    assert received.times_s == qlab_recording.times_s
    assert (received[7].voxels == qlab_recording[7].voxels).all()


def test_measures_go_back_to_the_pacs(harness, tmp_path, qlab_recording, run_dcmtk, free_port, wait_until):
    (pacs := tmp_path / "pacs").mkdir()
    server = run_dcmtk("storescp", "-od", pacs, free_port, wait=False)
    try:
        wait_until(lambda: run_dcmtk("echoscu", "127.0.0.1", free_port).returncode == 0)
        send_files(
            [qlab_recording.path],
            get_url(harness.start({**DICOM, "send_sr": f"dicom://PACS@127.0.0.1:{free_port}"})),
        )
        harness.wait_for_rows(2)
    finally:
        server.kill()
        server.wait()
    replay_recording(read(qlab_recording.path, frame_rate=12), get_url(harness))
    harness.stop()
    assert harness.read_outcomes() == ["analysed", "analysed", "not sent", "sent"]
    (report,) = map(pydicom.dcmread, pacs.iterdir())
    assert (report.Modality, report.StudyInstanceUID) == ("SR", qlab_recording.attributes["StudyInstanceUID"])


def test_sender_errors(qlab_recording, free_port):
    for target, cause in [
        (f"dicom://{free_port}", "no DICOM service"),
        ("dicom://1?x=1", "write"),
        ("x", "write"),
    ]:
        with pytest.raises(InputError, match=cause):
            replay_recording(qlab_recording, target)


def test_the_rehearsal_gives_a_duplicate_and_another_frame_time_does_not(harness, tmp_path):
    write(tmp_path / "loop.dcm", SimulatedLoop(shape=(48, 40, 48)))
    loop = read(tmp_path / "loop.dcm")
    replay_recording(loop, get_url(harness.start(DICOM)))
    harness.wait_for_rows(1)
    replay_recording(loop, f"{get_url(harness)}?per=volume")
    harness.stop()
    assert harness.read_outcomes() == ["analysed", "duplicate"]
    replay_recording(read(loop.path, frame_rate=1.02 * loop.frame_rate), get_url(harness.start(DICOM)))
    harness.stop()
    assert harness.read_outcomes() == ["analysed", "analysed", "duplicate"]
    log_bytes = (harness.out / "listen.csv").read_bytes()
    assert log_bytes.startswith(codecs.BOM_UTF8) and log_bytes.count(codecs.BOM_UTF8) == 1


def test_no_rounding_boundary_separates_two_copies():
    def make_fingerprint(interval_s, spacing_mm):
        geometry = Geometry((spacing_mm,) * 3)
        return LoopFingerprint(
            Frame(np.ones((2, 2, 2), np.uint8), n * interval_s, geometry) for n in range(3)
        )

    for step in range(200):
        interval_s, spacing_mm = 0.04 + step * 1e-6, 0.7 + step * 1e-6
        stored = make_fingerprint(interval_s, spacing_mm).to_json()
        assert make_fingerprint(interval_s + 1e-6, spacing_mm + 1e-6).matches(stored)
    assert not make_fingerprint(0.041, spacing_mm).matches(stored)
    assert not make_fingerprint(interval_s, 0.71).matches(stored)


def test_a_rejected_replay_prints_one_line(harness, qlab_recording):
    harness.start({**DICOM, "allow": ["127.0.0.9"]})
    arguments = [sys.executable, "-m", "stream_lv", "replay", qlab_recording.path, "--to", get_url(harness)]
    done = subprocess.run(arguments, capture_output=True, text=True, timeout=120)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 2 and line.startswith("stream-lv: ")


def test_native_philips_and_kretz_loops_are_received_and_marked_for_review(harness, tmp_path, qlab_recording):
    tools = runpy.run_path(str(Path(__file__).parents[3] / "tools/reliability/beam_space_files.py"))
    scene = tools["create_loop_scene"](qlab_recording[:3])
    tools["build_philips_native"](scene, qlab_recording.times_s[:3]).save_as(
        tmp_path / "philips", enforce_file_format=True
    )
    tools["build_kretz_dicom"](tools["build_kretz"](scene, 2)).save_as(
        tmp_path / "kretz", enforce_file_format=True
    )
    send_files([tmp_path / "philips", tmp_path / "kretz"], get_url(harness.start(DICOM)))
    harness.stop()
    summaries = {summary["frames"]: summary for summary in harness.read_summaries()}
    for name, frame_count in ("philips", 3), ("kretz", 2):
        reasons = read(tmp_path / name).context.review_reasons
        assert reasons and set(reasons) <= set(summaries[frame_count]["reasons"])
        assert summaries[frame_count]["status"] == "review"
