# Repeat this fit with `toccf train --final -c` and this file.
data:
  name: repeats
  from:
  - 'log.csv'
  split: chronological
seed: 0
seeds: 1
models:
  trending:
    kind: trending
    half_life: 3.0
