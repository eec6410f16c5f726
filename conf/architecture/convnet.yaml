name: convnet
maps: [16, 32]
hidden: [200, 100]
activation: relu
dropout: 0
margin: 2
