"""The graph put to work on hearts: configurations, `Tracker`, and sessions that end in a result folder."""
