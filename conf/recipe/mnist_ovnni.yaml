# Tuned on notMNIST's letters A and B and on FashionMNIST's training split.
epochs: 8
optimizer: adamw
learning_rate: 3.0e-3
weight_decay: 0.1
augmentation: {shift: 1}
