"""Clinical measures from tracked surfaces: per frame, per beat and per recording."""
