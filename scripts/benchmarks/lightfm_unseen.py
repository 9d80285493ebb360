"""Lists unseen items with LightFM, for items.py, and prints the CPU seconds that it took."""

import sys
import time
from pathlib import Path

import numpy as np
from lightfm import LightFM
from scipy.sparse import csr_matrix, load_npz

folder, k, epochs = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
pairs, features = (csr_matrix(load_npz(folder / f"{name}.npz")) for name in ("pairs", "features"))
users, n_seen = np.load(folder / "users.npy"), pairs.shape[1]

started = time.process_time()
model = LightFM(no_components=64, loss="warp", random_state=0)
model.fit(pairs, item_features=features[:n_seen], epochs=epochs)
biases, vectors = model.get_item_representations(features[n_seen:])
scores = model.user_embeddings[users] @ vectors.T + biases
np.save(folder / "lists.npy", n_seen + np.argsort(-scores, axis=1)[:, :k])
print(time.process_time() - started)
