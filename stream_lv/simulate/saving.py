"""Writing a simulated loop, with its ground truth in a second file."""

import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from stream_lv.core.frame import Frame
from stream_lv.files import write
from stream_lv.simulate.loop import SimulatedLoop


def get_truth_path(path: Path) -> Path:
    """NAME.truth.npz for NAME.seq.nrrd, NAME.dcm or NAME.nii.gz."""
    return path.with_name(
        re.sub(r"(\.seq)?\.(nii\.gz|\w+)$", "", path.name, flags=re.IGNORECASE) + ".truth.npz"
    )


def save_loop(path: Path, loop: SimulatedLoop, frames: Iterable[Frame] | None = None) -> None:
    """Write both files. `frames` may wrap the loop, to show progress."""
    path.parent.mkdir(parents=True, exist_ok=True)
    write(path, loop if frames is None else frames)
    endo, epi = np.stack([np.array(loop.truth(index), np.float32) for index in range(len(loop))], axis=1)
    atria = [loop.compute_atrium(index) for index in range(len(loop))]
    np.savez_compressed(
        get_truth_path(path),
        endo=endo,
        epi=epi,
        mid=np.array([loop.compute_wall_layer(index, 0.5) for index in range(len(loop))], np.float32),
        faces=loop.faces,
        la=np.array([atrium.vertices for atrium in atria], np.float32),
        la_faces=atria[0].faces,
    )
