"""The pretrained models that run without torch: their pinned files, and how those get to this machine.

Weights are kept in the Hugging Face cache, in its own layout. So a model that another program has downloaded is not
downloaded again, and `HF_HOME` moves ours with the rest.
"""

import os
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from tabagent_cli.base.downloads import NotFetched, PinnedFile, fetch, take_stock
from tabagent_cli.base.errors import NotAvailable, TabAgentError
from tabagent_cli.base.progress import progress_bar

CONFIG, TOKENIZER, TENSORS = "config.json", "tokenizer.json", "model.safetensors"
RETRY_AFTER_SECONDS = 300
"""A failed download is not tried again sooner, so that a run of many fits waits for a dead network only once."""

_failures: dict[str, tuple[float, str]] = {}
"""By address: when its download failed, and why."""


class WeightsUnavailable(NotAvailable):
    """A model's weights are not on this machine, and could not be downloaded."""


class _ModelFile(PinnedFile):
    snapshot: Path

    @property
    def cache_path(self) -> Path:
        return self.snapshot / self.base_name


@dataclass(frozen=True, eq=False)
class Weights:
    """One revision of one model. Stored heads depend on it, so other weights get another name, and these stay."""

    name: str
    repository: str
    revision: str
    licence: str
    max_tokens: int
    """The longest text that its makers trained it on."""
    files: Mapping[str, tuple[int, str]]
    """The size and the SHA-256 checksum of each file."""
    is_multilingual: bool = False
    pools_by_mean: bool = True
    """Whether its makers average the token vectors, as we do. If not, only its short name stands for our reading."""

    @property
    def checksum(self) -> str:
        return self.files[TENSORS][1]

    @property
    def pins(self) -> list[PinnedFile]:
        endpoint = (os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")
        if not endpoint.startswith(("http://", "https://")):
            raise TabAgentError(f"HF_ENDPOINT: {endpoint!r} does not start with https:// or http://")
        return [
            _ModelFile(
                name=f"{self.repository}/{name}",
                url=f"{endpoint}/{self.repository}/resolve/{self.revision}/{name}",
                sha256=sha256,
                bytes=size,
                licence=self.licence,
                snapshot=_hub_cache() / self._folder_name / "snapshots" / self.revision,
            )
            for name, (size, sha256) in self.files.items()
        ]

    def are_in(self, folder: Path) -> bool:
        """Tell whether a folder holds these very files."""
        return not any(pin.fault(folder / pin.base_name) for pin in self.pins)

    def paths(self, folder: Path | None = None) -> dict[str, Path]:
        """Find the verified files by their names: in `folder`, the mirror or the cache, and else on the hub."""
        if folder and self.are_in(folder):
            return {name: folder / name for name in self.files}
        stock = take_stock(self.pins)
        found = self._download(stock.damaged) if stock.absent else stock.found
        return {name: found[f"{self.repository}/{name}"] for name in self.files}

    @property
    def _folder_name(self) -> str:
        return f"models--{self.repository.replace('/', '--')}"

    def _download(self, damaged: list[str]) -> dict[str, Path]:
        from filelock import FileLock

        address = self.pins[0].url
        failed_at, cause = _failures.get(address, (-RETRY_AFTER_SECONDS, ""))
        if os.environ.get("HF_HUB_OFFLINE", "").upper() in ("1", "ON", "YES", "TRUE"):
            cause = "; ".join([*damaged, "HF_HUB_OFFLINE is set"])
        elif time.monotonic() >= failed_at + RETRY_AFTER_SECONDS:
            try:
                # Parallel workers all ask at once. One downloads, and the others then find the files.
                with FileLock(_hub_cache() / ".locks" / self._folder_name / "tabagent.lock"), progress_bar() as report:
                    return fetch(self.pins, report)
            except NotFetched as error:
                cause = str(error).removeprefix(f"{self.repository}/")
            except OSError as error:
                cause = f"cannot write to the Hugging Face cache: {error.strerror}"
            _failures[address] = time.monotonic(), cause
        raise WeightsUnavailable(
            f"the weights of {self.repository} are not on this machine ({cause});"
            f" with a network, run `tabagent data get {self.name}`"
        )


def _hub_cache() -> Path:
    """Find the cache by huggingface_hub's own rule, without the time that importing it takes."""
    home = os.environ.get("HF_HOME") or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "huggingface")
    return Path(os.environ.get("HF_HUB_CACHE") or Path(home, "hub")).expanduser()


_PINNED = (
    Weights(
        "minilm",
        "sentence-transformers/all-MiniLM-L6-v2",
        "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
        "Apache-2.0",
        max_tokens=256,
        files={
            CONFIG: (612, "953f9c0d463486b10a6871cc2fd59f223b2c70184f49815e7efbcab5d8908b41"),
            TOKENIZER: (466_247, "be50c3628f2bf5bb5e3a7f17b1f74611b2561a3a27eeab05e5aa30f411572037"),
            TENSORS: (90_868_376, "53aa51172d142c89d9012cce15ae4d6cc0ca6895895114379cacb4fab128d9db"),
        },
    ),
    Weights(
        "e5",
        "intfloat/e5-small-v2",
        "ffb93f3bd4047442299a41ebb6fa998a38507c52",
        "MIT",
        max_tokens=512,
        files={
            CONFIG: (615, "5dfb0363cd0243be179c03bcaafd1542d0fbb95e8cbcf575fff3e229342adc2f"),
            TOKENIZER: (711_396, "d241a60d5e8f04cc1b2b3e9ef7a4921b27bf526d9f6050ab90f9267a1f9e5c66"),
            TENSORS: (133_466_304, "45bfa60070649aae2244fbc9d508537779b93b6f353c17b0f95ceccb1c5116c1"),
        },
    ),
    Weights(
        "multilingual",
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
        "e8f8c211226b894fcb81acc59f3b34ba3efd5f42",
        "Apache-2.0",
        max_tokens=128,
        files={
            CONFIG: (645, "6300193cb75e01cf80c96decef7187dfb33094d97cc1490b7ead6ff134476e4e"),
            TOKENIZER: (9_081_518, "2c3387be76557bd40970cec13153b3bbf80407865484b209e655e5e4729076b8"),
            TENSORS: (470_641_600, "eaa086f0ffee582aeb45b36e34cdd1fe2d6de2bef61f8a559a1bbc9bd955917b"),
        },
        is_multilingual=True,
    ),
    Weights(
        "labse",
        "sentence-transformers/LaBSE",
        "836121a0533e5664b21c7aacc5d22951f2b8b25b",
        "Apache-2.0",
        max_tokens=256,
        files={
            CONFIG: (804, "b6bd83d561db8d2ccb7f44dafcd945e39bea16dc2819072ffb10adb45608b029"),
            TOKENIZER: (9_621_556, "d09046654dc5151fc313613f16768b6ecc1e5e3bddbc9c8aca209a5f23fe3cd3"),
            TENSORS: (1_883_734_344, "77d8e1f2dbab6eb5d3c261ce9d3dbf1e3c69e02938c95f934f94f42c22dfa31f"),
        },
        is_multilingual=True,
        pools_by_mean=False,
    ),
)
WEIGHTS = {weights.name: weights for weights in _PINNED}
USED_BY_DEFAULT = ("minilm", "e5")
"""The models of our head and of the paper's recipe."""


def weights_named(name: str) -> Weights | None:
    """Find a pinned model by its short name, its name on the hub, or a folder that holds its files."""
    if name in WEIGHTS:
        return WEIGHTS[name]
    as_published = [weights for weights in WEIGHTS.values() if weights.pools_by_mean]
    if os.path.isdir(name):  # noqa: PTH112 - Path raises on a name that is too long.
        return next((weights for weights in as_published if weights.are_in(Path(name))), None)
    return next((weights for weights in as_published if name == weights.repository), None)
