ensemble_heads:
  size: null # N + 1
