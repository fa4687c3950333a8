import csv
import errno
import sys

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk

from stream_lv.errors import InputError
from stream_lv.pipeline.batch import Batch, ReadOverrides
from stream_lv.pipeline.config import load_config
from stream_lv.runtime.distributed.worker_pools import open_worker_pool


def write_image(path, gray):
    image = sitk.GetImageFromArray(np.full((40, 40, 40), gray, np.uint8))
    image.SetSpacing((3, 3, 3))
    path.parent.mkdir(parents=True, exist_ok=True)
    sitk.WriteImage(image, path)


def test_resuming_notices_other_voxels_behind_the_same_header(tmp_path):
    study, out = tmp_path / "study", tmp_path / "out"
    for name in ("kept.mhd", "lone.mhd", "loop/1.mhd", "loop/2.mhd", "loop/3.mhd"):
        write_image(study / name, 0)
    with open_worker_pool(1, None, None) as workers:
        assert len(list(Batch(study, out, load_config(), ReadOverrides()).run(workers))) == 3
    for name in ("lone.mhd", "loop/3.mhd"):
        write_image(study / name, 1)
    rows = Batch(study, out, load_config(), ReadOverrides()).rows
    changed = {name: "has changed" in row["reasons"] for name, row in rows.items()}
    assert changed == {"kept.mhd": False, "lone.mhd": True, "loop": True}


@pytest.mark.skipif(sys.platform != "linux", reason="other file systems refuse such names")
def test_names_stay_text_and_the_readers_notes_reach_the_table(run_command, tmp_path):
    study, out = tmp_path / "study", tmp_path / "out"
    study.mkdir()
    image = nibabel.Nifti1Image(np.zeros((40, 40, 40, 3), np.uint8), np.diag([3, 3, 3, 1]))
    image.header.set_xyzt_units("mm", "sec")
    image.header.set_zooms((3, 3, 3, 40))
    (study / "Jos\udce9\n\x1b[2J.nii").write_bytes(image.to_bytes())
    (study / "bad\n\x1b[2J.dcm").write_bytes(b"not a loop")
    for _ in range(2):
        status, _, stderr = run_command("batch", study, "--out", out, "--workers", 1)
        assert status == 0 and "\x1b" not in stderr and "Failed: bad\\n" in stderr
    assert "1 of 2 recordings already" in stderr
    row, _ = csv.DictReader((out / "batch.csv").read_text("utf-8-sig").splitlines())
    assert (row["input"], row["result"]) == (r"Jos\udce9\n\x1b[2J.nii", "Jos___[2J")
    assert "40 ms" in row["notes"]


def test_a_full_disk_names_the_table(tmp_path, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    write_image(tmp_path / "study/a.mhd", 0)
    batch = Batch(tmp_path / "study", tmp_path / "out", load_config(), ReadOverrides())
    monkeypatch.setattr(csv.DictWriter, "writerows", fail)
    with pytest.raises(InputError, match=r"out.batch\.csv: No space left"):
        batch.write_tables()
    assert not any((tmp_path / "out").iterdir())
