# Tuned on validation images; docs/papers.md says against which outliers.
epochs: 6
optimizer: adamw
learning_rate: 3.0e-3
weight_decay: 0.5
one_vs_all_decay: 1.5
augmentation: {shift: 1}
