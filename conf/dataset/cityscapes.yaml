# @package _global_
defaults:
  - override /architecture: pspnet
  - override /recipe: pspnet
  - override /method: [mcp, max_logit, sml, fast_ovnni]

dataset:
  _target_: ovnni.data.formats.cityscapes.load
  root: ${paths.data}/cityscapes
  size: [512, 1024]
