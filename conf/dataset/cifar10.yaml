# @package _global_
defaults:
  - override /architecture: resnet50
  - override /recipe: cifar
  - override /method: [mcp, ova, ovnni]

dataset:
  _target_: ovnni.data.formats.cifar.load
  root: ${paths.data}
