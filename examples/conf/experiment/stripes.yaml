# @package _global_
defaults:
  - override /dataset: stripes
  - override /architecture: custom
  - override /method: [mcp, margin, ovnni]

name: stripes
architecture:
  name: plugin:two_layers
  width: 16
recipe:
  epochs: 10
