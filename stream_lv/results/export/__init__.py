"""Exports of a stored result: DICOM objects, volumes, STL, video and PDF."""
