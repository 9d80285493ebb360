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
  trending:
    kind: trending
    half_life: 9.0
