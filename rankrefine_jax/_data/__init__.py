"""From the user's frames and files to a checked study, with errors that name their cause."""
