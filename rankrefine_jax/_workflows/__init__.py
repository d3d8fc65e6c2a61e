"""What is done with a study: fitting, refining, suggesting, checking and reporting."""
