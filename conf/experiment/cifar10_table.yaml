# @package _global_
defaults:
  - override /dataset: cifar10
  - override /method:
      [mcp, ocsvm, mc_dropout, deep_ensemble, tradi, odin, confidnet, ova, ovnni, sine_ensemble]

name: cifar10_table
paper: ovnni_cifar10
