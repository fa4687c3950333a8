import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

import stream_lv
from stream_lv.cli import main
from stream_lv.core.frame import Frame
from stream_lv.core.messages import MaterialPoints, Result
from stream_lv.corrections.corrector import LOCK_FILE, Corrector, EditConflictError, has_unapplied_edits
from stream_lv.corrections.edits import Landmarks, Offset, Pin, read_edits, write_edits
from stream_lv.corrections.speckle import has_misplaced_points
from stream_lv.errors import InputError
from stream_lv.evaluate.metrics import compare_surface
from stream_lv.files import write
from stream_lv.pipeline.config import load_config
from stream_lv.pipeline.session import track_recording
from stream_lv.results.audit_log import Review, read_audit_log, read_review
from stream_lv.results.source import SourceReference
from stream_lv.results.stored import load
from stream_lv.results.writer import ResultWriter
from stream_lv.simulate import SimulatedLoop

LOOP = SimulatedLoop(seed=5, frames=12, shape=(80, 68, 84), start_phase=0.6)
ED = 5


def make_landmarks(frame):
    endo = LOOP.truth(frame)[0]
    return Landmarks(frame=frame, apex=endo[0].tolist(), ring=endo[-49:-1:12].tolist())


def make_pin():
    endo = LOOP.truth(ED)[0]
    return Pin(frame=ED, point=(endo[1200] + 0.2 * (endo[1200] - endo[1200 - 24])).tolist())


@pytest.fixture(scope="module")
def tracked(tmp_path_factory):
    """The loop, and a result that holds its true walls."""
    directory = tmp_path_factory.mktemp("tracked")
    write(directory / "loop.seq.nrrd", LOOP)
    source, settings = SourceReference(directory / "loop.seq.nrrd"), load_config().describe()
    with ResultWriter(directory / "result", source=source, settings=settings) as writer:
        for n, time_s in enumerate(LOOP.times_s):
            walls = LOOP.ventricle(n)
            writer.add(Result(n, time_s, "tracking", walls.endo, walls.epi, confidence=1.0))
        writer.finish()
    return directory


@pytest.fixture
def result(tracked, tmp_path):
    return shutil.copytree(tracked / "result", tmp_path / "result")


def run_correct(capsys, *arguments):
    with pytest.raises(SystemExit) as ending:
        main(["correct", *arguments])
    return ending.value.code, capsys.readouterr()


def test_landmarks_recover_a_result_with_no_ventricle_also_before_their_frame(tracked, tmp_path):
    source = SourceReference(tracked / "loop.seq.nrrd")
    with ResultWriter(tmp_path, source=source, settings=load_config().describe()) as writer:
        for n, time_s in enumerate(LOOP.times_s):
            writer.add(Result(n, time_s, "dropped" if n == 9 else "lost"))
        assert writer.finish().status == "no-lv"
    corrector = Corrector(tmp_path)
    corrector.save(corrector.apply([make_landmarks(ED)]))

    corrected = load(tmp_path / "corrected")
    assert corrected.summary["status"] != "no-lv" and corrected.summary["frames_dropped"] == 1
    for n, each in enumerate(corrected.results):
        assert n == 9 or compare_surface(each.endo, LOOP.truth(n)[0], LOOP.faces).dice > 0.85
    np.testing.assert_allclose(corrected.results[ED].endo.apex, make_landmarks(ED).apex, atol=0.01)
    assert load(tmp_path).summary["status"] == "no-lv"


@pytest.mark.parametrize("gray_levels", [1, 256], ids=["blank", "noise"])
def test_landmarks_in_an_image_with_no_walls_are_refused(tmp_path, gray_levels):
    volumes = np.random.default_rng(0).integers(0, gray_levels, (6, *LOOP.shape), np.uint8)
    write(
        tmp_path / "none.seq.nrrd", [Frame(voxels, n / 8, LOOP.geometry) for n, voxels in enumerate(volumes)]
    )
    track_recording(stream_lv.read(tmp_path / "none.seq.nrrd"), tmp_path / "result", load_config())
    with pytest.raises(InputError, match="no walls"):
        Corrector(tmp_path / "result").apply([make_landmarks(ED)])


def test_edits_replay_on_a_new_result_to_the_same_numbers(tracked, result, tmp_path, capsys):
    corrector = Corrector(result)
    corrector.save(corrector.apply([make_landmarks(ED), make_landmarks(9), make_pin()]))
    other = shutil.copytree(tracked / "result", tmp_path / "other")
    status, output = run_correct(capsys, other, "--edits", result / "edits.json", "--json")
    replayed = json.loads(output.out)
    assert status == 0 and replayed["edits"] == 3
    assert replayed["edv_ml"] == corrector.saved.summary.edv_ml != load(other).summary["edv_ml"]


def test_undo_goes_back_to_the_untouched_automatic_result(result, capsys):
    before = {path: path.read_bytes() for path in result.rglob("*") if path.is_file()}
    write_edits(result / "edits.json", [make_pin(), make_pin()])
    assert run_correct(capsys, result, "--undo")[0] == 0
    assert read_edits(result / "edits.json") == (make_pin(),)
    assert run_correct(capsys, result, "--undo")[0] == 0
    paths = set(result.rglob("*")) - {result / "audit.jsonl", result / LOCK_FILE}
    assert {path: path.read_bytes() for path in paths if path.is_file()} == before
    assert [entry.action for entry in read_audit_log(result)] == ["undo", "undo"]
    status, output = run_correct(capsys, result)
    assert status == 2 and "no edits" in output.err


def test_no_edits_are_lost_when_a_result_is_replaced(tracked, result, tmp_path, capsys):
    write_edits(result / "edits.json", [make_pin()])
    run_correct(capsys, result)
    track_recording(stream_lv.read(tracked / "loop.seq.nrrd"), result, load_config(), force=True)
    corrector = Corrector(result)
    assert corrector.unapplied and corrector.saved is corrector.automatic

    write_edits(tmp_path / "new.json", [make_landmarks(ED)])
    run_correct(capsys, result, "--edits", tmp_path / "new.json")
    assert read_edits(result / "edits-1.json") == (make_pin(),)
    assert Corrector(result / "corrected").saved.edits == (make_landmarks(ED),)


@pytest.mark.parametrize("replaced_first", [True, False])
def test_a_correction_does_not_adopt_another_recording_of_the_same_name(tracked, tmp_path, replaced_first):
    directory = shutil.copytree(tracked, tmp_path / "copy")
    with ResultWriter(
        directory / "own", source=SourceReference(path := directory / "loop.seq.nrrd")
    ) as writer:
        for each in load(directory / "result").results:
            writer.add(each)
        writer.finish()
    others = [Frame(np.zeros(LOOP.shape, np.uint8), n / 8, LOOP.geometry) for n in range(len(LOOP))]
    path.unlink()
    if replaced_first:
        write(path, others)
    corrector = Corrector(directory / "own")
    corrector.save(corrector.apply([make_pin()]))
    write(path, others)
    with pytest.raises(InputError, match="has changed"):
        load(directory / "own/corrected").images()


def test_an_edit_of_a_frame_that_is_not_there_changes_nothing(result, tmp_path, capsys):
    write_edits(tmp_path / "new.json", [make_pin().model_copy(update={"frame": 12})])
    status, output = run_correct(capsys, result, "--edits", tmp_path / "new.json")
    assert status == 2 and "frame 12" in output.err
    assert not (result / "corrected").exists() and not (result / "edits.json").exists()


def test_only_a_large_change_gets_a_note(result, capsys):
    corrector = Corrector(result)
    assert corrector.apply([make_pin()]).summary.notes == corrector.automatic.summary.notes
    ring = LOOP.truth(ED)[0][1201:1249]
    wide = [Pin(frame=ED, point=(2 * point - ring.mean(axis=0)).tolist()) for point in ring[::12]]
    write_edits(result / "edits.json", wide)
    printed = run_correct(capsys, result)[1].out
    before, after = (load(directory).summary for directory in (result, result / "corrected"))
    change = f"EDV from {before['edv_ml']:.0f} to {after['edv_ml']:.0f} ml"
    assert change in printed and change in after["notes"][-1]
    assert change in (result / "corrected/report.html").read_text(encoding="utf-8")


def test_a_later_edit_withdraws_a_sign_off_and_the_log_keeps_both(result):
    corrector = Corrector(result)
    assert read_review(result) == Review()
    corrector.record_decision("accept", "A. Reader", "line one\nline two")
    assert read_review(result) == Review("accepted", "A. Reader", "line one\nline two")
    corrector.record(corrector.apply([make_pin()]), "edit", "B. Reader")
    assert read_review(result) == Review("edited", "B. Reader")
    corrector.record_decision("reject", "B. Reader")
    assert read_review(result).state == "rejected"
    accept, edit, reject = read_audit_log(result)
    assert accept.after == edit.before != edit.after == reject.before
    assert edit.after["edv_ml"] == load(result / "corrected").document.edv_ml
    assert edit.edit["kind"] == "pin" and edit.version == stream_lv.__version__


def test_replacing_a_result_withdraws_its_sign_off(result):
    Corrector(result).record_decision("accept", "A. Reader")
    frames = list(load(result).results)
    with ResultWriter(result, force=True) as writer:
        for each in frames[:-1]:
            writer.add(each)
        writer.finish()
    assert read_review(result) == Review() and len(read_audit_log(result)) == 1


def test_the_log_survives_a_truncated_line(result):
    Corrector(result).record_decision("reject", "A. Reader")
    with open(result / "audit.jsonl", "a") as log:
        log.write('{"time": "20')
    Corrector(result).record_decision("accept", "A. Reader")
    assert [entry.action for entry in read_audit_log(result)] == ["reject", "accept"]


def test_a_second_reader_cannot_overwrite_the_first(result):
    first, second = Corrector(result), Corrector(result)
    first.save(first.apply([make_pin()]))
    with pytest.raises(EditConflictError):
        second.save(second.apply([make_pin().model_copy(update={"frame": 0})]))
    with pytest.raises(EditConflictError):
        second.record_decision("accept", "B. Reader")
    assert read_edits(result / "edits.json") == (make_pin(),)


def test_an_edit_that_was_recorded_before_a_kill_is_replayed(result, capsys):
    corrector = Corrector(result)
    corrector.save(corrector.apply([make_pin()]))
    corrector.record(version := corrector.apply([make_pin(), Offset(offset_mm=1)]), "edit")
    assert has_unapplied_edits(result)
    with pytest.raises(InputError, match="not applied"):
        Corrector(result).record_decision("accept", "A. Reader")
    assert run_correct(capsys, result)[0] == 0 and not has_unapplied_edits(result)
    assert load(result / "corrected").document.edv_ml == version.summary.edv_ml


@pytest.mark.parametrize("bound", [True, False], ids=["format 2", "format 1"])
@pytest.mark.parametrize("change", ["other images", "another spacing"])
def test_edits_are_not_replayed_on_other_images_or_another_spacing(
    tracked, result, tmp_path, capsys, bound, change
):
    (result / "edits.json").write_text(json.dumps({"format": 1, "edits": [make_pin().model_dump()]}))
    if bound:
        run_correct(capsys, result)
    source = SourceReference(tracked / "loop.seq.nrrd", spacing_mm=(2.0, 2.0, 2.0))
    if change == "other images":
        write(
            tmp_path / "other.seq.nrrd",
            [Frame(np.ones((4, 4, 4), np.uint8), n, LOOP.geometry) for n in range(2)],
        )
        source = SourceReference(tmp_path / "other.seq.nrrd")
    frames = list(load(result).results)
    with ResultWriter(result, force=True, source=source) as writer:
        for each in frames:
            writer.add(each)
        writer.finish()
    status, output = run_correct(capsys, result)
    assert status == 2 and change in output.err
    assert read_edits(result / "edits.json") == (make_pin(),) and not (result / "corrected").exists()


@pytest.mark.parametrize("has_images", [True, False])
def test_speckle_is_tracked_again_only_when_the_wall_leaves_its_points(tracked, tmp_path, has_images):
    stored = load(tracked / "result")
    source, settings = stored.source if has_images else None, stored.document.settings
    with ResultWriter(tmp_path, source=source, settings=settings) as writer:
        for each in stored.results:
            endo, epi = each.endo.rings[1::2, ::2], each.epi.rings[1::2, ::2]
            positions = np.array([endo, (endo + epi) / 2, epi], np.float32)
            writer.add(replace(each, motion=MaterialPoints(positions, np.ones((16, 24), np.float32))))
        writer.finish()
    corrector = Corrector(tmp_path)
    seeded = corrector.automatic.results[ED].motion.positions
    np.testing.assert_array_equal(corrector.apply([Offset(offset_mm=1)]).results[ED].motion.positions, seeded)
    moved = corrector.apply([Offset(offset_mm=7)]).results
    assert not has_misplaced_points(moved)
    assert ("images are not available" in (moved[ED].motion_reason or "")) != has_images
