"""Pictures: as blobs of a model, resized on the device, and in files."""
