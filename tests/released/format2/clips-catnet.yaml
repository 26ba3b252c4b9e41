# vidrec's settings. docs/settings.md explains each key, and lists those that are left out here.
version: 1
recipe: catnet        # to change it: vidrec run --recipe NAME
streams_from: catnet
task: clips           # clips: a label for each video; recordings: labels along them
unlabelled: background  # a recording's time without a label: background or ignore
step: null            # seconds between a recording's features
videos: videos
labels: null          # a file or folder, or a list of them; null: folders name the classes
annotations: {}       # choose tiers, subjects or behaviours; merge or drop labels with rename
group_pattern: null   # a regular expression on the path; videos that match alike stay on one side
columns: {}           # more such patterns, as in {view: 'cam\d'}
find_groups: true     # without given groups, find them by the videos' names and look
test_share: null      # null: cross-validate a small set, and hold a fifth of a large one out
test_column: null     # or hold out by a column: the test_values together, else each value in turn
test_values: null
seed: 0
max_failed: 0.1

fps: 25
short_side: 256
keep_frames: true     # used: those that the streams read; true: all; false: none
scaling: exact        # quick never enlarges; exact always scales to short_side
region: null          # [left, top, right, bottom] of the arena or desk, in pixels or from 0 to 1
flow:
  pairs: all          # used: those that the streams read; all: every pair
  short_side: null    # at which it is solved; null: that of the frames

fusion: fixed
streams:
  # CatNet as published (Liu, Wang and Zheng, 2018), with the training of Temporal Segment Networks.
  # It needs a GPU, and BN-Inception's ImageNet weights from
  # github.com/Cadene/pretrained-models.pytorch. The head `catnet` is the form with a softmax.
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
