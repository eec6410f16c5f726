# @package _global_
defaults:
  - override /architecture: resnet50
  - override /recipe: cifar
  - override /method: [mcp, ova, ovnni]

dataset:
  _target_: ovnni.data.cifar.load
  root: ${paths.data}
