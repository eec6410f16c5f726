name: mlp
hidden: [200, 200]
activation: relu # Of the last hidden layer: relu, tanh, sine or bump.
batch_norm: false
dropout: 0
