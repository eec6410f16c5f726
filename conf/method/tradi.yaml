tradi:
  samples: null # N + 1
  spread: 1 # Multiplies the tracked deviations.
