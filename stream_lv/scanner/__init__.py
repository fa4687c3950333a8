"""The listener, which receives loops and live streams, and replay, which sends a recording as a scanner does.

dicom.receiver ─► ingest_queue ─┬─► dicom.series ─► stream_segment ─┐
openigtlink.receiver ───────────┼─► device_stream ─► stream_segment ┼─► output_directory ─► delivery_queue
directory_watcher ──────────────┴─► scheduler (whole loops) ────────┘
"""
