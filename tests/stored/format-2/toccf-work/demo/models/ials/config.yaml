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
  ials:
    kind: ials
    decay: none
    scale: null
    power: 0.5
    normalize: true
    history_half_life: null
    d: 4
    T: 2
    confidence: 3.0
    regularization: 30.0
    cg_steps: 3
