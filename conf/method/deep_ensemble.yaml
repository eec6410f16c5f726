deep_ensemble:
  size: null # N + 1
