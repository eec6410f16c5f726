# For 32x32 images.
name: cifar_resnet
model: resnet50
dropout: 0
