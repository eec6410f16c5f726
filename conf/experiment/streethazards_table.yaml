# @package _global_
defaults:
  - override /dataset: streethazards
  - override /method:
      [mcp, mc_dropout, deep_ensemble, tradi, odin, confidnet, ova, ovnni, sine_ensemble]

name: streethazards_table
paper: ovnni_streethazards
