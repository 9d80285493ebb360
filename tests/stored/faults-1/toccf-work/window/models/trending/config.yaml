# Repeat this fit with `toccf train -c` and this file.
data:
  name: window
  from:
  - 'log.csv'
  split: paper
  window: 4.0
seed: 0
seeds: 1
models:
  trending:
    kind: trending
    half_life: 3.0
