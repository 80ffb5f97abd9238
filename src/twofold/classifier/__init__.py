"""A trained model: predicting, scoring, explaining and exporting."""
