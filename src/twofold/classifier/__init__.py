"""A trained model: saving, loading, predicting and scoring."""
