"""The run folder: saving, resuming, loading, and the folders of earlier releases."""
