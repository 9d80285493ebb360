# Repeat this fit with `toccf train -c` and this file.
data:
  name: given
  train: 'a.csv'
  valid: 'b.csv'
  test: 'c.csv'
  k_core: 2
seed: 0
seeds: 1
models:
  trending:
    kind: trending
    half_life: 3.0
