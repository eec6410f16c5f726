# @package _global_
defaults:
  - override /method: [mcp, ovnni, sine_ensemble]
name: own_idea
method:
  focal_ovnni:
    base: ovnni
    recipe: {one_vs_all_loss: {_target_: idea.focal, gamma: 2}}
  snake_ensemble:
    base: sine_ensemble
    activation: {_target_: idea.snake}
