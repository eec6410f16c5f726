ocsvm:
  nu: 0.1
  samples: 5000
