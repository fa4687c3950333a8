"""DICOM networking: the storage service, C-STORE sending, and delivery to a PACS."""
