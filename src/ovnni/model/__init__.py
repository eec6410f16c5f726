"""What a user ships: a model, its calibration, its files and its back ends."""
