"""Meshes as VTK XML. They are encoded directly, because importing VTK takes longer than writing a result."""

from base64 import b64encode
from collections.abc import Iterable, Mapping

import numpy as np

from stream_lv.results.layout import MESHES

_VTK_TYPES = {"<f4": "Float32", "<u2": "UInt16", "u1": "UInt8"}
# 3D Slicer reads the coordinate system from this field. A string array is stored as character codes.
_SPACE_FIELD = (
    '<FieldData><Array type="String" Name="SPACE" NumberOfTuples="1" format="ascii">76 80 83 0</Array>'
    "</FieldData>"
)


def _encode_array(name: str, values: np.ndarray, dtype: str, component_count: int = 1) -> str:
    content = values.astype(dtype).tobytes()
    return (
        f'<DataArray type="{_VTK_TYPES[dtype]}" Name="{name}" NumberOfComponents="{component_count}" '
        f'format="binary">{b64encode(len(content).to_bytes(4, "little") + content).decode()}</DataArray>'
    )


def encode_vtp(vertices: np.ndarray, faces: np.ndarray, point_data: Mapping[str, np.ndarray]) -> bytes:
    """A PolyData file of `vertices` (n, 3) in LPS mm, `faces` (m, 3) and named (n,) arrays."""
    scalars = "".join(
        _encode_array(name, values, "<f4" if values.dtype.kind == "f" else "u1")
        for name, values in point_data.items()
    )
    offsets = 3 * np.arange(1, len(faces) + 1)
    return (
        '<?xml version="1.0"?>\n<VTKFile type="PolyData" version="0.1" byte_order="LittleEndian">\n'
        f'<PolyData>{_SPACE_FIELD}\n<Piece NumberOfPoints="{len(vertices)}" NumberOfPolys="{len(faces)}">\n'
        f"<PointData>{scalars}</PointData>\n<Points>{_encode_array('Points', vertices, '<f4', 3)}</Points>\n"
        f"<Polys>{_encode_array('connectivity', faces, '<u2')}{_encode_array('offsets', offsets, '<u2')}"
        "</Polys>\n</Piece></PolyData>\n</VTKFile>\n"
    ).encode()


def encode_pvd(entries: Iterable[tuple[float, int, str]]) -> str:
    """The collection of these (time, part number, mesh file name) entries."""
    rows = "".join(
        f'<DataSet timestep="{time:.6f}" part="{part}" file="{MESHES}/{name}"/>\n'
        for time, part, name in entries
    )
    header = '<?xml version="1.0"?>\n<VTKFile type="Collection" version="0.1">\n'
    return f"{header}<Collection>\n{rows}</Collection>\n</VTKFile>\n"
