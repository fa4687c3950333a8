"""Whether the speckle-tracked points of a result still describe its edited wall."""

from collections.abc import Sequence

from stream_lv.core.messages import Result
from stream_lv.tracking.surface_sampling import contains_points

_MAX_OUTSIDE_FRACTION = 0.1


def has_misplaced_points(results: Sequence[Result]) -> bool:
    """Whether the mid-wall points lie outside the myocardium in the largest frame, where they were seeded.

    Small edits keep the points, since tracking them again takes far longer than the edit.
    """
    tracked = [result for result in results if result.motion]
    seed = max(tracked, key=lambda result: result.endo_ml or 0, default=None)
    if not (seed and seed.motion and seed.endo and seed.epi):
        return False
    points = seed.motion.positions[1, :-1].astype(float)  # the last ring lies near the mitral plane
    outside = contains_points(seed.endo, points) | ~contains_points(seed.epi, points)
    return bool(outside.mean() > _MAX_OUTSIDE_FRACTION)
