# @package _global_
defaults:
  - override /dataset: bdd

name: bdd_ovnni
paper: ovnni_bdd
