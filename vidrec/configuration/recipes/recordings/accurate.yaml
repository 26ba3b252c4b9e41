fusion: fitted
streams:
  # DINOv2's patches, once a second, pooled by attention on the actor: postures and objects.
  rgb:
    input: rgb
    backbone: {name: facebook/dinov2-small, grid: 8, size: 224, precision: auto, revision: ed25f3a31f01632728cabb09d1542f84ab7b0056}
    sampling: {every: 1.0, whole_frame: true}
    finetune: null
    head: {name: patch-attention, rate: 0.003, epochs: 20, dropout: 0.5, weight_decay: 0.01, folds: 4, novelty: 0.42}
    weight: 1.0
  # ResNet-18's middle stages, which see shapes more than objects, on images of the flow.
  flow:
    input: flow
    backbone: {name: resnet18.a1_in1k, layers: [2, 3], size: 128, flow: motion, precision: auto, revision: 491b427b45c94c7fb0e78b5474cc919aff584bbf}
    sampling: {length: 3, whole_frame: true}
    finetune: null
    head: {name: temporal, rate: 0.003, epochs: 20, dropout: 0.5, weight_decay: 0.01, folds: 4}
    weight: 1.0
  # SigLIP 2's image embedding, once a second: what people do with objects.
  semantic:
    input: rgb
    backbone: {name: google/siglip2-base-patch16-224, size: 224, precision: auto, revision: 75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2}
    sampling: {every: 1.0, whole_frame: true}
    finetune: null
    head: {name: linear, epochs: 40, weight_decay: 0.0003, folds: 4}
    weight: 1.0
