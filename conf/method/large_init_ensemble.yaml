large_init_ensemble:
  size: null # N + 1
