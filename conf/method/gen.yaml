gen:
  gamma: 0.1
  classes: 100
