# @package _global_
defaults:
  - mnist_ovnni
  - override /method:
      [mcp, ocsvm, mc_dropout, deep_ensemble, tradi, odin, confidnet, ova, ovnni, sine_ensemble]
  - override /study: [embeddings]

name: mnist_table
method:
  odin: {temperature: 0.5, epsilon: 0.02} # These two were tuned on development outliers.
  tradi: {spread: 5}
  sine_ensemble: # The members of mnist_sine.
    architecture: {hidden: [200, 200]}
    recipe: {epochs: 15, optimizer: adam, learning_rate: 1.0e-3, augmentation: {shift: 0}}
