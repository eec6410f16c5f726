# @package _global_
defaults:
  - override /dataset: toy_line
  - override /recipe: toy
  - override /method: []
  - override /study: [plane]

name: toy_plane
architecture:
  hidden: [100]
init:
  sigma: 3
  bias: 1
