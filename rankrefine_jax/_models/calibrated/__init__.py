"""The calibrated model: lapses, fixed opinions, any label scale and a biased regressor."""
