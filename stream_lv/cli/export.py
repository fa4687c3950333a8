"""`stream-lv export`."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from stream_lv.cli import options
from stream_lv.cli.console import print_message
from stream_lv.cli.options import make_flag_option
from stream_lv.core.text import escape_control_characters
from stream_lv.errors import InputError


@dataclass(frozen=True)
class _ExportRequest:
    """The command's options. `formats` holds the names of the format options that were given."""

    formats: frozenset[str]
    send_url: str | None
    study_file: Path | None
    images: Path | None
    automatic: bool
    force: bool


def export(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="A result, or a directory of results.")],
    sr: Annotated[
        bool, make_flag_option("--sr", help="The measures as DICOM SR, in the source's study.")
    ] = False,
    labels: Annotated[
        bool, make_flag_option("--labels", help="Label volumes and their image as .seq.nrrd, for Slicer.")
    ] = False,
    stl: Annotated[bool, make_flag_option("--stl", help="Every frame's surfaces as STL.")] = False,
    mp4: Annotated[bool, make_flag_option("--mp4", help="A video of the contours on four views.")] = False,
    pdf: Annotated[bool, make_flag_option("--pdf", help="The report as PDF.")] = False,
    contours: Annotated[
        bool, make_flag_option("--contours", help="The contours at ED and ES as a DICOM image.")
    ] = False,
    send: Annotated[
        str | None,
        typer.Option(metavar="URL", help="Send the SR, and any --contours, to a PACS: dicom://AE@HOST:PORT."),
    ] = None,
    study: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Put the DICOM objects in this DICOM file's study.")
    ] = None,
    images: options.Images = None,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", metavar="DIR", help="Where to write, if not DIR/export.")
    ] = None,
    automatic: Annotated[bool, make_flag_option("--automatic", help="Ignore corrections.")] = False,
    force: Annotated[bool, make_flag_option("--force", help="Replace earlier exports.")] = False,
) -> None:
    """Export results (by default as DICOM SR, label volumes and STL), or send them to a PACS."""
    from stream_lv.results import layout
    from stream_lv.results.stored import has_result

    flags = {"sr": sr, "labels": labels, "stl": stl, "mp4": mp4, "pdf": pdf, "contours": contours}
    request = _ExportRequest(frozenset(filter(flags.get, flags)), send, study, images, automatic, force)
    cases = []
    if directory.is_dir() and not (has_result(directory) or layout.list_result_files(directory)):
        cases = [path for path in sorted(directory.iterdir()) if path.name[0] != "." and has_result(path)]
    if cases and (study or images):
        raise InputError(f"--study and --images apply to one result, and {directory} holds {len(cases)}.")
    if not cases:
        if not _export_result(directory, out, request):
            raise typer.Exit(3)
        return
    exported_count = failure_count = 0
    for case in cases:
        try:
            exported_count += _export_result(case, out and out / case.name, request)
        except (InputError, OSError) as error:
            failure_count += 1
            print_message(f"Failed: {case.name}: {error}")
    typer.echo(f"Exported {exported_count} of {len(cases)} results")
    if failure_count or not exported_count:
        raise typer.Exit(2 if failure_count else 3)


def _export_result(directory: Path, output_directory: Path | None, request: _ExportRequest) -> bool:
    """Returns False for a result without a left ventricle, which has nothing to export."""
    from functools import partial
    from tempfile import TemporaryDirectory

    from stream_lv.results import layout
    from stream_lv.results.export import writers
    from stream_lv.results.stored import has_result, load

    is_corrected = (
        has_result(directory) and not request.automatic and has_result(directory / layout.CORRECTED)
    )
    if is_corrected and request.images:
        load(directory, request.images)  # stores the location for the automatic result too
    stored = load(directory / layout.CORRECTED if is_corrected else directory, request.images)
    if stored.document.status == "no-lv":
        print_message(f"Nothing to export: no left ventricle was found in {directory}.")
        return False
    formats = request.formats
    if not (formats or request.send_url):
        formats = frozenset(["sr", "stl", *["labels"] * (stored.source is not None)])
    output_directory = output_directory or directory / layout.EXPORTS
    paths = [output_directory / name for key in sorted(formats) for name in layout.EXPORT_FILES.get(key, ())]
    paths += layout.list_mesh_files(output_directory, "stl") * ("stl" in formats)
    if not request.force and (existing := next(filter(Path.exists, paths), None)):
        raise InputError(f"{existing} exists already. Choose another --out, or replace it with --force.")
    if stored.source and stored.source.path.resolve() in map(Path.resolve, paths):
        raise InputError(f"The export would overwrite the input {stored.source.path}. Choose another --out.")

    if is_corrected:
        typer.echo("This is the corrected result. --automatic gives the original.")
    attributes: dict[str, str] = {}
    if request.send_url or formats & {"sr", "contours"}:
        attributes = writers.get_study_attributes(stored, request.study_file)
        if "StudyInstanceUID" not in attributes:
            typer.echo("The images name no study, so the SR starts one. --study FILE puts it in another.")
    write_functions: dict[str, Callable[..., None]] = {
        "labels": writers.write_labels,
        "sr": partial(writers.write_dicom_report, attributes=attributes),
        "contours": partial(writers.write_contour_image, attributes=attributes),
        "mp4": writers.write_video,
        "pdf": writers.write_pdf,
    }
    for key in sorted(formats):
        output_directory.mkdir(parents=True, exist_ok=True)
        if key == "stl":
            writers.write_stl(stored, output_directory)
            written = (
                f"{len(layout.list_mesh_files(output_directory, 'stl'))} STL files in {output_directory}"
            )
        else:
            write_functions[key](stored, output_directory / layout.EXPORT_FILES[key][0])
            written = f"{', '.join(layout.EXPORT_FILES[key])} in {output_directory}"
        typer.echo(escape_control_characters(f"Wrote {written}"))
    if request.send_url:
        from stream_lv.scanner.dicom.sender import send_files

        with TemporaryDirectory() as temporary_directory:
            writers.write_dicom_report(stored, report := Path(temporary_directory, "report.dcm"), attributes)
            image_paths = [output_directory / layout.EXPORT_FILES["contours"][0]] * ("contours" in formats)
            send_files([report, *image_paths], request.send_url)
        typer.echo("Sent the SR" + " and the contour image" * bool(image_paths))
    return True
