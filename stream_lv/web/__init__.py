"""The web application for reviewing, correcting and signing off results."""
