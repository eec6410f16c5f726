# @package _global_
defaults:
  - mnist_ovnni
  - override /dataset: mnist_all_outliers
  - override /method: [mcp, ova, ovnni, sine_ovnni]

name: mnist_sine_ovnni
method:
  sine_ovnni:
    architecture: {hidden: [200, 600]}
    recipe: {epochs: 6, optimizer: adam, learning_rate: 2.0e-3}
