# @package _global_
defaults:
  - override /dataset: mnist
  - override /recipe: mnist_ovnni
  - override /method: [mcp, ova, ovnni]

name: mnist_ovnni
paper: ovnni_mnist
architecture:
  hidden: [200, 200, 200]
  batch_norm: true
