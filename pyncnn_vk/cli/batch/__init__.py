"""Works through folders of files, on one machine or on a Ray cluster."""
