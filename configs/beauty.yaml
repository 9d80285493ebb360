# Next-item models on Amazon Beauty (5-core), under three protocols:
#   toccf run configs/beauty.yaml --from reviews.csv.gz
# The file has a user, an item and a time in each row. sasrec needs the torch extra.

data:
  # The published protocol, with the events of one day in the file's order and in a random one.
  - {name: beauty-file, split: last-out, valid_as: history, ties: file}
  - {name: beauty-hash, split: last-out, valid_as: history, ties: hash}
  # One cut in time for all users, so that no fit sees the future.
  - {name: beauty-next, split: next-item}

models:
  pop: {}
  trending: {}
  tsl: {}
  markov: {}
  tale: {}
  sasrec: {}
  ranker: {}

tune: {metric: ndcg@10}

evaluate:
  k: [10]
  metric: [ndcg, hr]
  layout: wide
  baseline: best
  names:
    beauty-file: Last-out, file order
    beauty-hash: Last-out, random order
    beauty-next: Next-item
  published:
    - model: BSARec
      dataset: beauty-file
      source: Shin et al., 2024, from its authors' training log
      figures: {ndcg@10: 0.0611, hr@10: 0.1008}
      differences: >-
        It can list any item, while toccf lists only those of train, so that the 0.6% of targets
        outside it count as misses here.
