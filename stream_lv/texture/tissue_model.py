"""A naive Bayes tissue model, stored as plain arrays."""

import zipfile
from dataclasses import dataclass
from importlib import resources
from pathlib import Path

import numpy as np

from stream_lv.errors import InputError
from stream_lv.texture.features import FEATURES

FORMAT = 1
BUILTIN_MODELS = ("default", "paper")
_MAX_BYTES = 100_000


@dataclass(frozen=True, eq=False)
class TissueModel:
    """Gaussians for blood and muscle, of features standardized over each frame's band.

    Attributes
    ----------
    mean, variance
        (2, 8): blood and muscle, by `FEATURES`.
    weight
        (8,) what each feature's log-likelihood ratio counts for. 0 leaves the feature out.
    """

    mean: np.ndarray
    variance: np.ndarray
    weight: np.ndarray

    @classmethod
    def load(cls, name: str) -> TissueModel:
        """Read a shipped model by its name, or a file that `stream-lv train` wrote."""
        path = (
            resources.files("stream_lv.models") / f"tissue-{name}.npz"
            if name in BUILTIN_MODELS
            else Path(name)
        )
        remedy = "name one of {', '.join(BUILTIN_MODELS)}, or a file written by `stream-lv train`"
        try:
            with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
                assert arrays.zip is not None
                if sum(member.file_size for member in arrays.zip.infolist()) > _MAX_BYTES:
                    raise ValueError("it is far too large")
                if arrays["format"].item() != FORMAT or tuple(arrays["features"].tolist()) != FEATURES:
                    raise ValueError(f"it is not in format {FORMAT}")
                mean, variance, weight = (arrays[key].astype(float) for key in ("mean", "variance", "weight"))
            if not mean.shape == variance.shape == (2, *weight.shape) == (2, len(FEATURES)):
                raise ValueError("its arrays have the wrong shapes")
            if not (np.isfinite([*mean, *variance, weight]).all() and (variance > 0).all()):
                raise ValueError("its values are out of range")
        except (OSError, ValueError, KeyError, TypeError, MemoryError, zipfile.BadZipFile) as error:
            raise InputError(f"cannot use the tissue model {name}: {error}; {remedy}") from error
        return cls(mean, variance, weight)

    def save(self, path: Path) -> None:
        with path.open("wb") as file:
            np.savez(
                file,
                format=FORMAT,
                features=FEATURES,
                mean=self.mean,
                variance=self.variance,
                weight=self.weight,
            )
