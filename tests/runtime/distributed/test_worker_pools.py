import os

import numpy as np

from stream_lv import Frame, Geometry, files
from stream_lv.pipeline.batch import Batch, ReadOverrides
from stream_lv.pipeline.config import load_config
from stream_lv.runtime.distributed.worker_pools import open_worker_pool


def test_a_worker_crash_fails_only_its_own_call():
    with open_worker_pool(1, None, None) as workers:
        crash, after = workers.submit(os._exit, 1), workers.submit(abs, -2)
        assert after.result(60) == 2
        assert workers.is_worker_failure(crash) and not workers.is_worker_failure(after)


def test_batch_on_a_scheduler(cluster, keys_directory, tmp_path):
    (study := tmp_path / "study").mkdir()
    blank = [Frame(np.zeros((40, 40, 40), np.uint8), n / 9, Geometry((3, 3, 3))) for n in range(3)]
    files.write(study / "blank.nrrd", blank)
    (study / "empty.dcm").write_bytes(b"x")
    batch = Batch(study, tmp_path / "out", load_config(), ReadOverrides())
    with open_worker_pool(0, cluster.address, keys_directory / "scanner") as workers:
        statuses = {row["input"]: row["status"] for row in batch.run(workers)}
    assert statuses == {"blank.nrrd": "no-lv", "empty.dcm": "failed"}
    assert (tmp_path / "out/blank/summary.json").is_file()
