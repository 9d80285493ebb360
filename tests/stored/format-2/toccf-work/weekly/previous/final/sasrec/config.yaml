# Repeat this fit with `toccf train --final -c` and this file.
data:
  name: weekly
  from:
  - '/project/orders'
  split: chronological
  horizon: '4w'
  repeats: keep
seed: 0
seeds: 1
models:
  sasrec:
    kind: sasrec
    d: 4
    layers: 1
    heads: 2
    length: 4
    dropout: 0.5
    negatives: 1024
    batch: 1024
    gamma: 0.002
    weight_decay: 0.1
    T: 1
