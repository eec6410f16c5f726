name: smp
model: pspnet
encoder: tu-resnet50.a1_in1k
pretrained: true
dropout: 0.1
