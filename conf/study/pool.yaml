pool:
  size: 50
  ensemble: 10
  draws: 30
