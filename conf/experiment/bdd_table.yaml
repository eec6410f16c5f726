# @package _global_
defaults:
  - override /dataset: bdd
  - override /method:
      [mcp, mc_dropout, deep_ensemble, tradi, odin, confidnet, ova, ovnni, sine_ensemble]

name: bdd_table
paper: ovnni_bdd
