entropy:
  size: null # N + 1
