# A toccf experiment. Every key is optional, flags override it, and paths are relative to this file.

data:
  name: demo              # synthetic; or ml10m and the like; or your name for your own log
  # from: [orders.csv]    # your log
  # user: CustomerID      # columns with usual names are found without these
  # item: StockCode
  # time: InvoiceDate
  # where: [event=buy]    # which rows count; returns are dropped without this
  # value: Quantity*Price # each line's worth, for results in money
  # segment: Country      # for results by segment
  # repeats: keep         # buying again counts
  # horizon: 7d           # how long a list must last; then leave out the split
  split: paper            # or chronological, last-out, last-basket, next-item

seed: 0                   # the training seed
seeds: 1                  # with 3 or more, intervals cover training noise too

models:                   # `toccf models` lists them all, with their parameters
  pop: {}
  trending: {}
  icf-jaccard: {}
  icf-cosine: {}
  bpr: {}
  fism: {}
  tsl: {d: 20, gamma: 0.01}
  # tsl-wide: {kind: tsl, d: 64, grid: {alpha: [0.001, 0.01]}}   # a variant with its own grid
  # ranker: {}
  # mine: {kind: "mine.py:MODEL"}   # a model of your own

tune:
  # grid: {alpha: [0.001, 0.01, 0.1], T: [100, 500, 1000]}   # default: each model's own
  metric: ndcg@5          # always on valid

evaluate:
  # k: [5, 10, 15]        # by default these are measured, and the table shows 5
  format: table           # or csv, json, markdown, latex
