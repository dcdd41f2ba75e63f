"""Build a cohort (subjects, runs, labels and folds) from data files and participants tables."""
