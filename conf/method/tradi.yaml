tradi:
  samples: null # N + 1
