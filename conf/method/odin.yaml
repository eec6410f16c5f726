odin:
  temperature: 1000
  epsilon: 0.0014
