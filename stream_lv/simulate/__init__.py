"""A simulated beating heart, for the demo, the tests and training."""

from stream_lv.simulate.acoustics import QUALITIES
from stream_lv.simulate.hearts import HEARTS
from stream_lv.simulate.loop import FULL_SIZE, SimulatedLoop

__all__ = ["FULL_SIZE", "HEARTS", "QUALITIES", "SimulatedLoop"]
