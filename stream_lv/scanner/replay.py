"""Play a recording as a scanner would send it, for rehearsal."""

import logging
import tempfile
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

import numpy as np
from pydicom import uid

from stream_lv.errors import InputError
from stream_lv.files import Recording, qlab, write
from stream_lv.files.dicom import STUDY_ATTRIBUTES
from stream_lv.files.writing import compute_intensity_window, convert_to_uint8
from stream_lv.runtime.network import Address
from stream_lv.scanner.allowlist import PeerAllowlist
from stream_lv.scanner.dicom.sender import DicomDestination
from stream_lv.scanner.openigtlink.protocol import pack_image
from stream_lv.scanner.openigtlink.sender import IgtlSender
from stream_lv.scanner.pacing import compute_period_s, paced

log = logging.getLogger("stream_lv.replay")

_QLAB_CONTEXTS = [(qlab.SOP_CLASS, uid.ExplicitVRLittleEndian)]


def replay_recording(recording: Recording, url: str, *, speed: float = 1.0, loop: bool = False) -> None:
    """Send to a `DicomDestination`, or serve at `igtl://HOST:PORT[?allow=ADDRESS]`.

    `speed` changes the sending rate, and not the frames' times.
    """
    if url.startswith("igtl://"):
        _serve_igtl(recording, url.removeprefix("igtl://"), speed, loop)
    elif not url.startswith(("dicom://", "dicoms://")):
        raise InputError(
            f"--to {url}: write dicom://HOST:PORT, dicom://HOST:PORT?per=volume or igtl://HOST:PORT"
        )
    elif (destination := DicomDestination(url)).options.get("per") == "volume":
        _send_volumes(recording, destination, speed, loop)
    else:
        _send_loops(recording, destination, speed, loop)


def _get_study_attributes(recording: Recording) -> dict[str, str]:
    known = {key: value for key, value in recording.attributes.items() if key in STUDY_ATTRIBUTES}
    return {"StudyInstanceUID": uid.generate_uid(None), "SeriesInstanceUID": uid.generate_uid(None), **known}


def _send_loops(recording: Recording, destination: DicomDestination, speed: float, loop: bool) -> None:
    period_s = compute_period_s(recording) / speed if loop and speed > 0 else 0.0
    with destination.connect(_QLAB_CONTEXTS) as association, tempfile.TemporaryDirectory() as directory:
        write(path := Path(directory, "loop.dcm"), recording, attributes=_get_study_attributes(recording))
        while True:
            start = time.monotonic()
            destination.send(association, path)
            log.info("sent a loop of %d volumes to %s", len(recording), destination.address)
            if not loop:
                return
            time.sleep(max(start + period_s - time.monotonic(), 0))


def _send_volumes(recording: Recording, destination: DicomDestination, speed: float, loop: bool) -> None:
    frames, interval_ms = paced(recording, speed, loop), 1000 * compute_period_s(recording) / len(recording)
    window = (
        None if recording.dtype == np.uint8 else compute_intensity_window(frame.voxels for frame in recording)
    )
    shape, study, start = (
        qlab.pad_shape_to_even(1, recording.shape),
        _get_study_attributes(recording),
        datetime.now(UTC),
    )
    with destination.connect(_QLAB_CONTEXTS) as association:
        for number, frame in enumerate(frames, start=1):
            instance = qlab.build_dataset(1, shape, frame.spacing_mm, None, study)
            instance.InstanceNumber, instance.FrameTime = number, f"{interval_ms:.10g}"
            instance.AcquisitionDateTime = f"{start + timedelta(seconds=frame.time_s or 0):%Y%m%d%H%M%S.%f%z}"
            instance.add_new(
                "PixelData", "OB", convert_to_uint8(frame.voxels, window).ljust(np.prod(shape), b"\0")
            )
            destination.send(association, instance)
    log.info("sent %d volumes to %s", len(recording), destination.address)


def _serve_igtl(recording: Recording, location: str, speed: float, loop: bool) -> None:
    frames = paced(recording, speed, loop)
    location, _, allowed = location.partition("?allow=")
    address = Address.parse(location.rstrip("/"))
    allowlist = PeerAllowlist([allowed] if allowed else [], address.host, use_titles=False, option="?allow=")
    with closing(IgtlSender(address, allowlist, queue_size=8)) as sender:
        log.info("waiting for an OpenIGTLink client at %s", sender.address)
        while not sender.connected.wait(0.2):
            pass
        start_s = time.time()
        for frame in frames:
            sender.send(partial(pack_image, frame, "Image", start_s + (frame.time_s or 0)))
    log.info("served %d volumes", len(recording))
