"""What every model computes with: status codes, shape rules, the likelihood, blocks of rows."""
