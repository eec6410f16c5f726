name: enet
dropout: 0.1
