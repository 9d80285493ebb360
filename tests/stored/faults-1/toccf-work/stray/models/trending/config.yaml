# Repeat this fit with `toccf train -c` and this file.
data:
  name: stray
  from:
  - 'stray.csv'
  split: paper
seed: 0
seeds: 1
models:
  trending:
    kind: trending
    half_life: 3.0
