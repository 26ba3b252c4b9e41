# vidrec's settings. docs/settings.md explains each key, and lists those that are left out here.
version: 1
recipe: catnet
videos: videos
labels: null          # a table or a folder of official lists; null: folders name the classes
group_pattern: null   # a regular expression on the path; videos that match alike stay on one side
columns: {}           # more such patterns, as in {view: 'cam\d'}
test_share: 0.2
test_column: null     # or hold out by a column: the test_values together, else each value in turn
test_values: null
seed: 0
max_failed: 0.1

fps: 25
short_side: 256
keep_frames: true
flow:
  pairs: all          # or `used`: only those that the streams' snippets need

# CatNet as published (Liu, Wang and Zheng, 2018), with the training of Temporal Segment Networks.
# It needs a GPU, and BN-Inception's ImageNet weights from
# github.com/Cadene/pretrained-models.pytorch. The head `catnet` is the form with a softmax.
fusion: fixed
streams:
  rgb:
    input: rgb
    backbone: {name: bninception, weights: weights/bn_inception-52deb4733.pth}
    sampling: {snippets: 25, crops: 10, whole_frame: false, augment: 0}
    finetune: {head: catnet-printed, optimizer: sgd, schedule: steps, rate: 0.001, epochs: 80, batch: 32, dropout: 0.8, weight_decay: 0.0005, segments: 3, partial_bn: true}
    head: {name: catnet-printed, rate: 0.003, epochs: 20, dropout: 0.8, weight_decay: 0.01}
    weight: 1.0
  flow:
    input: flow
    backbone: {name: bninception, weights: weights/bn_inception-52deb4733.pth, flow: stack}
    sampling: {snippets: 25, crops: 10, whole_frame: false, augment: 0}
    finetune: {head: catnet-printed, optimizer: sgd, schedule: steps, rate: 0.001, epochs: 340, batch: 32, dropout: 0.7, weight_decay: 0.0005, segments: 3, partial_bn: true}
    head: {name: catnet-printed, rate: 0.003, epochs: 20, dropout: 0.7, weight_decay: 0.01}
    weight: 1.5
