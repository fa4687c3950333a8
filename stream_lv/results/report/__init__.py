"""The HTML and PDF reports, with their charts and images."""
