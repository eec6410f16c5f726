"""Scoring predictors on labelled data: the loop, its callbacks, intervals and costs."""
