"""The listener's logger. File names and AE titles in its messages cannot add lines or control a terminal."""

import logging

from stream_lv.core.text import escape_control_characters


def _escape_record(record: logging.LogRecord) -> bool:
    record.msg, record.args = escape_control_characters(record.getMessage()), None
    return True


log = logging.getLogger("stream_lv.listen")
log.addFilter(_escape_record)
