# Tuned on validation images of the held-out digits.
epochs: 4
batch_size: 64
learning_rate: 1.0e-3
augmentation: {shift: 2}
