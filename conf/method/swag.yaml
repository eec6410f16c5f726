swag:
  samples: null
  length: 0.3
  rate: 0.2
  snapshots: 40
