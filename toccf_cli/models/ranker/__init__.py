"""`ranker` gathers candidates from cheap models, and orders them with boosted trees.

The trees learn from earlier cuts of the training events: at each, what was known then is the input,
and what users chose next is the label. `model.py` is the place to start reading.
"""
