"""Write the held-out rankings of a run in TREC's formats, for tools such as `trec_eval`."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from urllib.parse import quote

import numpy as np

from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.base.folders import FolderFormat
from tabagent_cli.decisions import Kind
from tabagent_cli.evaluation.collect import Outcome
from tabagent_cli.evaluation.cross_validation import CrossValidation
from tabagent_cli.evaluation.run_files import as_token, query_id
from tabagent_cli.evaluation.units import Fit

TREC_FORMAT = FolderFormat("TREC folder", 1, ("runs/*.run", "qrels/*.qrels", "folds/*.tsv"))


def write(fits: Sequence[Fit], outcomes: Mapping[str, Outcome], folder: Path) -> None:
    """Write each task's folds and qrels, and a run for each method and seed. `outcomes` go by their scores' keys."""
    if not fits:
        raise TabAgentError("--trec: there are no rankings; it takes a benchmark or a set, and a method to fit")
    files = {}
    for (task, method), group in groupby(fits, lambda fit: (fit.task, fit.method)):
        name = task.experiment.benchmark, task.task.name, "" if task.task.protocol == "strict" else task.task.protocol
        files[f"folds/{_file_name(*name)}.tsv"] = _fold_lines(task.parts)
        if task.kind is not Kind.POLICY:  # Its rewards are no judgements of relevance.
            files[f"qrels/{_file_name(*name)}.qrels"] = _qrels_lines(task.parts)
        by_seed = defaultdict(list)
        for fit in group:
            by_seed[fit.seed].append(fit)
        for seed, own in by_seed.items():
            if all(fit.scores_key in outcomes for fit in own):
                which = f"seed-{seed}" if len(by_seed) > 1 else ""
                files[f"runs/{_file_name(*name, method, which)}.run"] = _run_lines(own, outcomes)
    TREC_FORMAT.write(folder, files)


def _file_name(*parts: str) -> str:
    return ".".join(quote(part, safe="") for part in parts if part)


def _qrels_lines(parts: Mapping[str | None, CrossValidation]) -> Iterator[bytes]:
    for apart, part in parts.items():
        for decision in part.scored:
            yield "".join(f"{query_id(decision, apart)} 0 {as_token(name)} 1\n" for name in decision.labels).encode()


def _fold_lines(parts: Mapping[str | None, CrossValidation]) -> Iterator[bytes]:
    for apart, part in parts.items():
        for decision in part.scored:
            yield f"{query_id(decision, apart)}\t{part.fold_of[decision.group]}\n".encode()


def _run_lines(fits: Sequence[Fit], outcomes: Mapping[str, Outcome]) -> Iterator[bytes]:
    """Write each decision's ranking. Each score keeps all its digits, so the file has the same ties as the run."""
    for fit in fits:
        for decision, scored in fit.held_out(outcomes[fit.scores_key]):
            query, offered = query_id(decision, fit.apart), fit.task.parts[fit.apart].decision_set.offered(decision)
            order = np.argsort(-scored.scores, kind="stable").tolist()
            ranked = zip((as_token(offered[at]) for at in order), scored.scores[order].tolist(), strict=True)
            yield "".join(
                f"{query} Q0 {name} {rank} {score!r} {fit.method}\n" for rank, (name, score) in enumerate(ranked, 1)
            ).encode()
