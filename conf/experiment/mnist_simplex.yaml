# @package _global_
defaults:
  - mnist_ovnni
  - override /method: [mcp, deep_ensemble, ovnni]
  - override /study: [simplex]

name: mnist_simplex
paper: null
dataset:
  held_out: [3, 4, 5, 6, 7, 8, 9]
  outliers: []
