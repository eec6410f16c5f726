sine_ensemble:
  size: null # N + 1
  activation: sine
