"""Statistics of bouts: agreement, time budgets and prediction intervals. No file is read here."""
