# The demo's settings. docs/settings.md explains each key, and lists those that are left out here.
version: 2
recipe: fast          # to change it: vidrec run --recipe NAME
streams_from: fast
task: clips           # clips: a label for each video; recordings: labels along them
unlabelled: background  # a recording's time without a label: background or ignore
step: null            # seconds between a recording's features
videos: demo/videos
labels: null          # a file or directory, or a list of them; null: directory names are the classes
boxes: null           # a table of each subject's box or a tracker's files, for bouts of each subject
pool_subjects: false  # true: without boxes, a bout means that any subject does it
annotations: {}       # choose tiers, subjects or behaviours; merge or drop labels with rename
group_pattern: actor\d+ # a regular expression on the path; videos with the same match stay in one subset
columns:              # more such patterns, as in {view: 'cam\d'}
  view: _([a-z]+)_
  scale: near|far
find_groups: true     # without given groups, find them by the videos' names and appearance
test_share: 0.3       # null: cross-validate a small set, and hold out a fifth of a large one
test_column: null     # or hold out by a column: the test_values together, else each value in turn
test_values: null
seed: 0
max_failed: 0.1
flip: false           # true: augmentation and fine-tuning also mirror; wrong if left and right matter

fps: 25
short_side: 128
keep_frames: used     # used: those that the streams read; true: all; false: none
scaling: quick        # quick never enlarges; exact always scales to short_side
region: null          # [left, top, right, bottom] of the arena or desk, in pixels or from 0 to 1
flow:
  pairs: used         # used: those that the streams read; all: every pair
  short_side: 128     # at which it is solved; null: that of the frames

fusion: fitted
streams:
  # ResNet-18 on frames, and on flow drawn as a picture. Both are frozen.
  rgb:
    input: rgb
    backbone: {name: resnet18.a1_in1k, precision: auto, revision: 491b427b45c94c7fb0e78b5474cc919aff584bbf}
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
