models:
  trending: {}
  markov: {grid: {}}
  tale: {grid: {}}
  sasrec: {d: 4, T: 1, layers: 1, length: 4, grid: {}}
  ranker: {}
  own: {kind: "own.py:MODEL"}
