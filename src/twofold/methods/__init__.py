"""DPL and DPM, attached in place to a model that knows nothing of them. Needs only torch."""
