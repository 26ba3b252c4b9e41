fusion: fitted
streams:
  # The best that we reach with weights from the hub: V-JEPA 2 on 16 frames from the whole video,
  # beside the two streams of `default`. On a CPU it takes seconds a video.
  video:
    input: rgb
    backbone: {name: facebook/vjepa2-vitl-fpc64-256, precision: auto, revision: b3c1679b7c34d3255ef3547f27c7b226aefab26f}
    sampling: {snippets: 1, length: 16, spread: true, crops: 1, whole_frame: true, augment: 0}
    finetune: null
    head: {name: average, rate: 0.003, epochs: 20, dropout: 0.5, weight_decay: 0.01}
    weight: 1.0
  rgb:
    input: rgb
    backbone: {name: microsoft/xclip-base-patch32, precision: auto, revision: a2e27a78a2b5d802e894b8a1ef14f3a8ce490963}
    sampling: {snippets: 8, crops: 1, whole_frame: true, near: true, augment: 0}
    finetune: null
    head: {name: adaptive, rate: 0.003, epochs: 20, dropout: 0.5, weight_decay: 0.01}
    weight: 1.0
  flow:
    input: flow
    backbone: {name: resnet18.a1_in1k, flow: picture, size: 128, precision: auto, revision: 491b427b45c94c7fb0e78b5474cc919aff584bbf}
    sampling: {snippets: 16, crops: 1, whole_frame: true, near: true, augment: 0}
    finetune: null
    head: {name: adaptive, rate: 0.003, epochs: 20, dropout: 0.5, weight_decay: 0.01}
    weight: 1.5
