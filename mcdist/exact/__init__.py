"""Dynamic programming: true values, variances and bounds."""
