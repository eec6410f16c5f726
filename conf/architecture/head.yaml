name: mlp
hidden: [256]
activation: relu
batch_norm: false
dropout: 0
