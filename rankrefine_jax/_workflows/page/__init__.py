"""One HTML file that shows a result: the verdict, the picks, the checks and what to buy next."""
