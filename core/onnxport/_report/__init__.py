"""What users read: the report as data, text, JSON and a page."""
