"""Loading a model, predicting, explaining and abstaining."""
