embeddings:
  points: 1000
