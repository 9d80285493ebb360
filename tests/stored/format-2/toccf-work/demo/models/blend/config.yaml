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
  blend:
    kind: blend
    components:
    - tsl
    - ease
    parts:
    - name: pop
      kind: pop
      params: {}
      cold: 0.07692307692307693
      warm: -0.262
    - name: trending@1d
      kind: trending
      params:
        half_life: 1.0
      cold: 0.07692307692307693
      warm: 0.2
    - name: trending@3d
      kind: trending
      params:
        half_life: 3.0
      cold: 0.07692307692307693
      warm: -0.002
    - name: trending@9d
      kind: trending
      params:
        half_life: 9.0
      cold: 0.07692307692307693
      warm: -0.074
    - name: trending@27d
      kind: trending
      params:
        half_life: 27.0
      cold: 0.07692307692307693
      warm: 0.003
    - name: trending@81d
      kind: trending
      params:
        half_life: 81.0
      cold: 0.07692307692307693
      warm: -0.021
    - name: trending@243d
      kind: trending
      params:
        half_life: 243.0
      cold: 0.07692307692307693
      warm: -0.145
    - name: newcomers@9d
      kind: crowd
      params:
        count: newcomers
        half_life: 9.0
      cold: 0.07692307692307693
      warm: -0.006
    - name: newcomers@81d
      kind: crowd
      params:
        count: newcomers
        half_life: 81.0
      cold: 0.07692307692307693
      warm: -0.021
    - name: newcomers
      kind: crowd
      params:
        count: newcomers
        half_life: null
      cold: 0.07692307692307693
      warm: -0.309
    - name: visits@9d
      kind: crowd
      params:
        count: visits
        half_life: 9.0
      cold: 0.07692307692307693
      warm: -0.015
    - name: visits@81d
      kind: crowd
      params:
        count: visits
        half_life: 81.0
      cold: 0.07692307692307693
      warm: -0.019
    - name: uptake
      kind: crowd
      params:
        count: uptake
        half_life: null
      cold: 0.07692307692307693
      warm: -0.386
    - name: tsl
      kind: tsl
      params:
        decay: inverse
        scale: 1.0
        power: 0.5
        normalize: false
        d: 4
        gamma: 0.01
        alpha: 0.01
        T: 3
        history_half_life: null
        rho: 3
        negatives: uniform
      cold: 0.0
      warm: 0.736
    - name: ease
      kind: ease
      params:
        decay: none
        scale: null
        power: 0.5
        normalize: true
        history_half_life: null
        regularization: 300.0
        max_items: 20000
      cold: 0.0
      warm: 0.646
    - name: buy-again
      kind: buy-again
      params:
        half_life: null
      cold: 0.0
      warm: 1.298
