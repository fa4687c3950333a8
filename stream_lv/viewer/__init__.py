"""The window. Only `window` and `mesh_view` import VTK, so that a graph can publish without it."""
