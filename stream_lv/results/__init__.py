"""Result directories: storage, the audit log, the report and the exports."""
