name: smp
model: unet
encoder: tu-resnet18.a1_in1k
pretrained: true
dropout: 0
