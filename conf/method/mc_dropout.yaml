mc_dropout:
  samples: null # N + 1
  rate: 0.2 # Used if the architecture has no dropout of its own.
