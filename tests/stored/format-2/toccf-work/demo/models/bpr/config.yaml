# Repeat this fit with `toccf train -c` and this file.
data:
  name: demo
  split: chronological
  repeats: keep
  events: 1500
  users: 120
  items: 30
seed: 0
seeds: 2
models:
  bpr:
    kind: bpr
    decay: none
    scale: null
    power: 0.5
    normalize: false
    d: 4
    gamma: 0.01
    alpha: 0.01
    T: 3
