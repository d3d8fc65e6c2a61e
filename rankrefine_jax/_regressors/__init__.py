"""From a user's regressor to the predictions and references tables."""
