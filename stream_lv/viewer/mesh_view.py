"""The 3D view: the endocardium in color, inside a wireframe of the epicardium."""

import numpy as np
from matplotlib.colors import to_rgb
from vtkmodules.util.numpy_support import numpy_to_vtk, numpy_to_vtkIdTypeArray
from vtkmodules.vtkCommonCore import vtkPoints
from vtkmodules.vtkCommonDataModel import vtkCellArray, vtkPolyData
from vtkmodules.vtkFiltersCore import vtkTriangleMeshPointNormals
from vtkmodules.vtkRenderingCore import vtkActor, vtkPolyDataMapper, vtkRenderer

from stream_lv.core.surface import FACES, RINGS, SECTORS
from stream_lv.pipeline.scene import Scene, compute_vertex_values
from stream_lv.results.bulls_eye import SegmentScale
from stream_lv.results.reslicing import build_standard_planes
from stream_lv.viewer import theme
from stream_lv.viewer.color_scales import map_segment_colors

_GRID = 1 + np.arange(RINGS * SECTORS).reshape(RINGS, SECTORS)


def _build_cell_array(rows: np.ndarray) -> vtkCellArray:
    cells = vtkCellArray()
    cells.SetData(rows.shape[1], numpy_to_vtkIdTypeArray(rows.astype(np.int64).ravel(), deep=True))
    return cells


def _build_wireframe_edges() -> np.ndarray:
    """The (n, 2) edges of every fourth ring and meridian."""
    meridians = np.vstack([np.zeros(SECTORS, int), _GRID])[:, ::4]
    rings = _GRID[3::4]
    pairs = [(meridians[:-1], meridians[1:]), (rings, np.roll(rings, 1, axis=1))]
    return np.concatenate([np.stack(pair, axis=-1).reshape(-1, 2) for pair in pairs])


class MeshView:
    """Draws over whatever lies behind its renderer's viewport."""

    def __init__(self) -> None:
        self.renderer = vtkRenderer(layer=1)
        self._endo, self._epi = vtkPolyData(), vtkPolyData()
        self._endo.SetPolys(_build_cell_array(FACES[:-SECTORS]))
        self._epi.SetLines(_build_cell_array(_build_wireframe_edges()))

        normals = vtkTriangleMeshPointNormals()
        normals.SetInputData(self._endo)
        endo = vtkActor(mapper=vtkPolyDataMapper(input_connection=normals.GetOutputPort()))
        endo.GetMapper().SetColorModeToDirectScalars()
        material = endo.GetProperty()
        material.ambient, material.diffuse, material.specular, material.specular_power = 0.25, 0.72, 0.1, 40
        epi = vtkActor(mapper=vtkPolyDataMapper(input_data=self._epi))
        epi.GetProperty().SetLighting(False)
        epi.GetProperty().SetColor(0.45 * np.array(to_rgb(theme.EPI)) + 0.55 * np.array(to_rgb(theme.CARD)))
        self.renderer.AddActor(endo)
        self.renderer.AddActor(epi)

    def update_scene(self, scene: Scene, color_scale: SegmentScale, camera_deg: np.ndarray) -> None:
        result = scene.result
        if not (result and result.endo and result.epi and scene.reference):
            self.renderer.DrawOff()
            return
        for data, surface in ((self._endo, result.endo), (self._epi, result.epi)):
            data.SetPoints(vtkPoints(data=numpy_to_vtk(surface.vertices[:-1], deep=True)))
        colors = map_segment_colors(color_scale, compute_vertex_values(scene, color_scale.field))
        self._endo.GetPointData().SetScalars(numpy_to_vtk(colors, deep=True))

        plane = build_standard_planes(scene.reference, scene.orientation)["4-chamber"]
        center = plane.centre - 0.02 * plane.down * plane.pixel_mm * plane.pixels
        camera = self.renderer.GetActiveCamera()
        camera.SetViewAngle(20)
        camera.SetFocalPoint(center)
        camera.SetPosition(center - 2.3 * plane.pixel_mm * plane.pixels * plane.normal)
        camera.SetViewUp(*-plane.down)
        camera.Azimuth(camera_deg[0])
        camera.Elevation(camera_deg[1])
        self.renderer.ResetCameraClippingRange()
        self.renderer.DrawOn()
