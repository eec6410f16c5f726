"""What a method becomes once it is fitted: a rule, its calibration, and a predictor."""
