# The paper's experiment on MovieLens 10M: toccf run configs/ml10m.yaml
# The archive is downloaded; add --from FILE if you have it.

data: {name: ml10m, rating_above: 4, split: paper, seed: 0}
seed: 0

models:
  pop: {}         # this and trending are baselines that the paper lacks
  trending: {}
  icf-jaccard: {neighbors: 20}
  icf-cosine: {neighbors: 20}
  bpr: {d: 20, gamma: 0.01}
  fism: {d: 20, gamma: 0.01, rho: 3, negatives: uniform}
  tsl: {d: 20, gamma: 0.01, rho: 3, negatives: uniform, decay: inverse, scale: 1}

tune:
  grid: {alpha: [0.001, 0.01, 0.1], T: [100, 500, 1000]}
  metric: ndcg@5
