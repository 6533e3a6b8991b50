"""FT-Transformer, from its authors' package, as a classifier."""

from typing import Self

import numpy as np
import torch
from rtdl_revisiting_models import FTTransformer
from sklearn.feature_selection import SelectKBest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from tabagent_cli.evaluation.baselines.torch_models import best_device

MAX_COLUMNS = 64
"""Each column is a token, and attention over the hundreds of a card is too slow."""
BLOCKS = 2
EPOCHS = 20
BATCH_SIZE = 128


class FtTransformer:
    def __init__(self, random_state: int) -> None:
        self._seed = random_state

    def fit(self, features: np.ndarray, labels: np.ndarray) -> Self:
        width = min(MAX_COLUMNS, features.shape[1])
        self._columns = make_pipeline(SelectKBest(k=width), StandardScaler()).fit(features, labels)
        torch.manual_seed(self._seed)
        shape = FTTransformer.get_default_kwargs(BLOCKS)
        self._network = FTTransformer(n_cont_features=width, cat_cardinalities=[], d_out=1, **shape).to(best_device())
        optimizer = self._network.make_default_optimizer()
        rows, targets = self._rows(features), torch.tensor(labels, dtype=torch.float32, device=best_device())
        for _ in range(EPOCHS):
            for batch in torch.randperm(len(rows)).split(BATCH_SIZE):
                optimizer.zero_grad()
                logits = self._network(rows[batch], None)[:, 0]
                torch.nn.functional.binary_cross_entropy_with_logits(logits, targets[batch]).backward()
                optimizer.step()
        self._network.eval()
        return self

    def predict_proba(self, features: np.ndarray) -> np.ndarray:
        with torch.no_grad():
            logits = torch.cat([self._network(batch, None) for batch in self._rows(features).split(BATCH_SIZE)])
        return logits.sigmoid().cpu().numpy()

    def _rows(self, features: np.ndarray) -> torch.Tensor:
        return torch.tensor(self._columns.transform(features), dtype=torch.float32, device=best_device())
