"""`make bench`: refpass beside what it replaces, measured in one run and reported as ratios."""
